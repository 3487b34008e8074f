"""Holds every number that attribution depends on.

Lengths are multiples of the objects' size and times are seconds, so that other scenes and other control rates
need no tuning. The figures in brackets are for 30 mm cubes.
"""

from typing import Final

# The gripper itself
SPAN: Final = 0.08  # metres; no gripper opens wider, so a wider object is taken by its rim
THIN: Final = 0.03  # an opening this small can hold a rim

# Where the gripper is
LOW: Final = 1.2  # fingertips less than this above the nearest top are down at it (36 mm)
REACH: Final = 1.35  # this near an object's centre, horizontally, is at it (40 mm),
REACH_OF_SPACING: Final = 0.5  # but never beyond this share of the least distance between objects
FRINGE: Final = 0.8  # beyond this share of the reach, it is barely at it (32 mm)
PRECISE: Final = 0.55  # this near is right on it (17 mm)
OUTSIDE: Final = 1.1  # this far beyond a destination's edge is still over it (33 mm)
PARKED_OUTSIDE: Final = 0.5  # but a gripper that never comes down must have its object over the edge (15 mm)
NEARER_BY: Final = 0.25  # one object or destination must be this much nearer than the next (8 mm)

# What happens to an object
MOVED: Final = 0.3  # it has moved, or the gripper has changed height, by this much (9 mm)
SLIDE_SPEED: Final = 0.5 / 3  # sizes a second; any faster, and it is sliding (5 mm/s)
PUSHED: Final = 0.7  # shoved this far in one go, it was pushed (21 mm),
TOWARD: Final = 0.8  # if the cosine between the gripper's way and that to some destination is above this
RESTING: Final = 1.2  # with its centre less than this above a floor, it lies on that floor (36 mm)

# What the gripper does
STILL_SPEED: Final = 0.5  # sizes a second; a slower drift is not travel (15 mm/s)
CLIMB_WEIGHT: Final = 2 / 3  # drifting up or down counts this much
STAY_SECONDS: Final = 0.8  # how long staying takes,
STAY_SCALES: Final = (1, 2, 4)  # times one of these: the longer ones suit a gripper that shakes or circles
STAY_RADIUS: Final = 0.5  # how far a staying gripper may stray (15 mm); twice this over the longer times
DIP_RADIUS: Final = 0.7  # how far a gripper may travel at the bottom of a dip (21 mm either way)
LONG_STAY_SECONDS: Final = 3.0
CREPT: Final = 0.2  # a gripper that gains this much in every long stay's time is creeping on (6 mm)
PASS_SECONDS: Final = 0.4  # how far to look before and after the fingers move, to see if it was passing
SAME_WAY: Final = 0.5  # the cosine between coming and going above which it was
HALT: Final = 0.4  # a gripper that slows to this share of its speed has halted
LATE_SECONDS: Final = 1.0  # fingers that close this soon after the gripper was down still count

# Whether it is wandering
IDLE: Final = 1.0  # a gripper that never gets this far from its start is idle (30 mm)
SHAKE_SECONDS: Final = 0.6  # paths are measured in strides this long, so that shaking adds no length
DIRECT: Final = 2.5  # a way at most this much longer than a straight line is direct (75 mm)
ROUNDABOUT: Final = 20.0  # and one this much longer is no approach at all (600 mm)
TURN_LEG: Final = 0.9  # a sharp turn is one of over 90 degrees between legs this long (27 mm)
TURNS: Final = 2  # this many on the way are a penalty of 1, and twice as many of 2
EXCESS_TRAVEL: Final = 33.0  # the ground that no one task needs to cover (1 m)
OFF_TARGET_SECONDS: Final = 3.0  # this long down at nothing is a penalty of 1, and twice as long of 2
STRAY_CLOSINGS: Final = 2  # this many closings at nothing make the fingers' signal doubtful
STRONG_SCORE: Final = 2  # a gesture with at least this score stands, whatever the gripper does later
