"""Every admission rule, without I/O. Values go in, and a value or a refusal comes out.

Read it in this order:

1. `records`: what is stored.
2. `versions` and `verify`: whether an entry is usable, and whether bytes match it.
3. `changes`: what a change at a source does to approvals.
4. `denials` and `standing`: which version of a skill is in service, or why none is.
5. `seen` and `decisions`: what a person may approve, and what each decision stores. `policy`, `source_patterns` and
   `votes`: what a team asks beyond that.
6. `grants`, `tools`, `other_tools` and `tool_calls`: what needs more than an approval.
7. `admission` and `conversation`: what may go out to an agent.
8. `copies`: what may be put on disk, and what a lockfile may ask for.
9. `sharing`: what a team tells a joined machine.
"""
