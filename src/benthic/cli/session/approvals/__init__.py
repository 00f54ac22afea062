"""What the agent may do unasked: the modes, the policy that judges each call, and auto mode's sandbox."""
