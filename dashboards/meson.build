dashboards_dir = get_option('datadir') / 'cmwatch' / 'dashboards'

install_data('cmwatch.rules.yml', 'rdma-cm.rules.yml', install_dir: dashboards_dir)
foreach directory : ['grafana', 'provisioning', 'runbooks']
  install_subdir(directory, install_dir: dashboards_dir)
endforeach
