"""What the tests share. It reaches each framework by that framework's own calls."""
