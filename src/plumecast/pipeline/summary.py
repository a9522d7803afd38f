"""The description of a fit: its data, and its held-out scores beside seasonal naive."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Score:
    model: str
    loss: float | None
    coverage: float

    def __str__(self) -> str:
        loss = "undefined" if self.loss is None else f"{self.loss:.4g}"
        return f"{self.model:<15}loss {loss}, 80% coverage {self.coverage:.0%}"


@dataclass(frozen=True)
class UpdateValidation:
    """The scores of the previous and the updated model on the latest rows."""

    is_accepted: bool
    scores: list[Score]


@dataclass(frozen=True, repr=False)
class Summary:
    """`scores` hold the weighted quantile loss and 80% coverage on `windows` held-out windows."""

    frequency: str
    series: int
    observations: int
    known: list[str]
    past: list[str]
    static: list[str]
    ignored: list[str]
    seconds: float = 0.0
    windows: int = 0
    scores: list[Score] = field(default_factory=list)
    interrupted: bool = False
    update: UpdateValidation | None = None

    def __repr__(self) -> str:
        roles = {"known": self.known, "past": self.past, "static": self.static}
        used = [f"{', '.join(names)} ({role})" for role, names in roles.items() if names]
        lines = [
            f"Frequency        {self.frequency}",
            f"Series           {self.series:,} ({self.observations:,} values)",
            f"Columns used     {'; '.join(used) or 'none'}",
            f"Columns ignored  {', '.join(self.ignored) or 'none'}",
            f"Fitted in        {self.seconds:.1f} s{', interrupted' * self.interrupted}",
            f"Held out         {self.windows:,} windows"
            if self.scores
            else "Held out         nothing",
        ]
        lines += [f"  {score}" for score in self.scores]
        if update := self.update:
            outcome = "accepted" if update.is_accepted else "rejected; the previous model is kept"
            lines += [f"Last update      {outcome}", *(f"  {score}" for score in update.scores)]
        return "\n".join(lines)
