"""The synovitis study: a detector and a grader."""
