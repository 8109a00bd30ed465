"""What Miahi (2022) claims, each with its section, and the bounds that make the claims testable."""

CLAIMS = [
    "Most ReLU representations transfer well only to similar goals (7).",
    "On ReLU, only ATC and VF5 transfer well to near and far goals (7).",
    "ATC does much worse without augmentation (7).",
    "Augmentation alone improves transfer (7).",
    "FTA improves transfer (7).",
    "With a linear head, no representation beats Scratch (7).",
    "Scratch scores 7.63 on ReLU (Figure 5.1).",
    "Scratch scores 8.49 on FTA (Figure 5.1).",
    "Middling values of a property do best (5.2, 7).",
    "Diversity and complexity reduction correlate strongly (B.2.4).",
    "Properties have settled by the early save (5.2.1).",
    "The Laplacian is the worst loss on ReLU (5.1.2).",
    "A small γ improves it (5.1.2).",
    "DA+O lifts ReLU (6.1).",
    "CR+O helps ReLU (6.2).",
    "CR+O harms FTA (6.2).",
    "CR+O harms the wide ReLU (6.2).",
]
# The thesis draws no conclusion about the sixth, non-interference.
PROPERTIES = ["complexity_reduction", "dynamics_awareness", "diversity", "orthogonality", "sparsity"]
SAME_SCORE, STRONG_CORRELATION, SETTLED = 0.5, 0.5, 0.1
