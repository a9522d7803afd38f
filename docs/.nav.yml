# A pattern takes the pages that are not named elsewhere, so none is left out.
nav:
  - Start: [index.md, installation.md, limits.md]
  - Recipes: [recipes/risk.md, recipes/what-if.md, "recipes/*.md"]
  - Guide:
      - files.md
      - data.md
      - datasets.md
      - command-line.md
      - forecasts.md
      - conditions.md
      - backtesting.md
      - scores.md
      - saving.md
      - scale.md
      - ecosystem.md
  - Models: [choosing.md, models/plume.md, models/common.md, "models/*.md"]
  - Results: [benchmarks.md, published-results.md, "*.md"]
  - Research: [diffusion.md, formulas.md, extending.md, architecture.md]
  - Reference: [reference/forecasting.md, reference/results.md, "reference/*.md"]
