"""A recurrent encoder of the history."""

from typing import Literal

from jaxtyping import Float
from torch import Tensor, nn

Cell = Literal["gru", "lstm"]
#: A GRU's state, or an LSTM's pair. Each is shaped [layer, row, width].
Hidden = Tensor | tuple[Tensor, Tensor]


class RecurrentEncoder(nn.Module):
    """A GRU or LSTM, followed by a linear map."""

    def __init__(
        self, cell: Cell, inputs: int, width: int, layers: int, outputs: int, dropout: float = 0.0
    ) -> None:
        super().__init__()
        rnn = nn.GRU if cell == "gru" else nn.LSTM
        self.cells = rnn(inputs, width, layers, batch_first=True, dropout=dropout * (layers > 1))
        self.output = nn.Linear(width, outputs)

    def forward(
        self, x: Float[Tensor, "row step input"], hidden: Hidden | None = None
    ) -> tuple[Float[Tensor, "row step output"], Hidden]:
        states, last = self.cells(x, hidden)
        return self.output(states), last

    @staticmethod
    def branch(hidden: Hidden, paths: int) -> Hidden:
        """Repeat each row's hidden state for each of its `paths`."""
        if isinstance(hidden, Tensor):
            return hidden.repeat_interleave(paths, dim=1)
        return hidden[0].repeat_interleave(paths, dim=1), hidden[1].repeat_interleave(paths, dim=1)
