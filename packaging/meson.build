# Paths are relative to the prefix, and not taken from systemd's pkg-config file, so nothing is written outside it.
foreach unit : ['cmwatch-agent.service', 'cmwatch-kernel-probe.service', 'cmwatch-prober.service']
  configure_file(
    input: 'systemd' / unit + '.in',
    output: unit,
    configuration: {'bindir': get_option('prefix') / get_option('bindir')},
    install_dir: 'lib/systemd/system')
endforeach
install_data('systemd/cmwatch.conf', install_dir: 'lib/sysusers.d')
install_data('cmwatch.bash', rename: 'cmwatch', install_dir: get_option('datadir') / 'bash-completion/completions')
install_data('config.json', install_dir: get_option('datadir') / 'doc/cmwatch/examples')
subdir('slurm')
install_data('node-problem-detector.json', install_dir: get_option('datadir') / 'cmwatch')

scdoc = find_program('scdoc')
foreach page, section : {'cmwatch.1': 'man1', 'cmwatch-config.5': 'man5'}
  custom_target(page,
    input: 'man' / page + '.scd',
    output: page,
    command: scdoc,
    feed: true,
    capture: true,
    install: true,
    install_dir: get_option('mandir') / section)
endforeach
