"""The drafter that copies from the prediction, the prompt and earlier output."""
