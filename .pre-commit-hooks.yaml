- id: skillward-check
  name: Check Agent Skills
  entry: skillward check
  args: [.]
  language: python
  # Removing any file can break a skill's link, and pre-commit passes no removed file.
  pass_filenames: false
  always_run: true
  # Otherwise pre-commit hides what a hook prints when it passes, and warnings alone pass.
  verbose: true
