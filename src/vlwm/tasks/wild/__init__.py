"""The wild look: a task as a real camera might see it, with the same physics.

Places are complex numbers x + iy in the plain frame, which spans -1 to 1 with y downwards. A *shot* is two whole
numbers: a scene, which decides all that holds for an episode, and a moment, which moves the distractors and the noise.
"""
