"""The event stream: what a reader asks for, how events look, and how they are sent."""
