# Programs that scenarios run, as rig.PROGRAMS / NAME.
