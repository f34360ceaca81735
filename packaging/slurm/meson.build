# A script that a site has copied elsewhere still finds the command.
foreach script : ['cmwatch.nhc', 'epilog-slurmctld', 'health-check', 'prolog', 'unkillable-step']
  configure_file(
    input: script,
    output: script,
    configuration: {'bindir': get_option('prefix') / get_option('bindir')},
    install_dir: get_option('datadir') / 'cmwatch/slurm')
endforeach
