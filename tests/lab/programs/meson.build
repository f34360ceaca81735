# Programs that scenarios run, as rig.PROGRAMS / NAME.
executable('plain_peer', 'plain_peer.cpp', dependencies: [rdmacm, ibverbs])
