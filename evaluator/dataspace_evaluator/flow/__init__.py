"""The flow evaluator: does the least work that a value needs."""
