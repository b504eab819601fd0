"""A name for this start of a job, on which its ranks agree.

torchrun keeps its store when it restarts the ranks, with all that the dead ones wrote there. Its
count of restarts is no use as a name, since each host has its own. So every process makes up a
word, and rank 0 answers each word that it finds with its own, which is the name. An answer to a
new word cannot be an old one.
"""

import os
import secrets
from typing import Any


class Attempt:
    def __init__(self) -> None:
        self._word = secrets.token_hex(8)
        #: None until rank 0 has answered. Any store but torchrun's ends with its ranks.
        self.name = None if "TORCHELASTIC_RESTART_COUNT" in os.environ else "only"
        #: The ranks that are known to have the name.
        self.informed: set[int] = set()

    def ask(self, store: Any, rank: int) -> bool:
        """Whether the name is known now. It does not wait."""
        answer = f"graphspool/answer/{self._word}"
        if self.name is None and rank == 0:
            self.name = self._word
        elif self.name is None and store.check([answer]):
            self.name = store.get(answer).decode()
        elif self.name is None:
            store.set(f"graphspool/word/{rank}", self._word)
        return self.name is not None

    def answer(self, store: Any, rank: int) -> None:
        """To be repeated while `rank` is awaited, since its word may still be a dead one's."""
        key = f"graphspool/word/{rank}"
        if self.name == self._word and rank not in self.informed and store.check([key]):
            store.set(f"graphspool/answer/{store.get(key).decode()}", self._word)
