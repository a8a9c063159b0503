"""What is stored about servers, skills and decisions."""

from typing import Literal

OnChange = Literal["keep", "stop", "revoke"]
