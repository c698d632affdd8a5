"""What plugins declare, and the graph that their declarations make together."""
