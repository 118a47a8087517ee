"""The parts of drawing that the window and the figures share: colours, scales, marks and layouts."""
