"""Stacked networks: every weight has a leading member axis, and a layer is one `baddbmm`."""
