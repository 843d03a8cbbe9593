"""Pure tensor maths: returns, losses, distributions, trust region. Each checks its shapes."""
