"""Image quality metrics, the evaluation of methods, and HTML reports."""
