"""Building blocks of the backbones, written once for one, two and three dimensions."""
