"""The training loop, the learners that it steps, and the logs that they leave."""
