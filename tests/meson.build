subdir('unit')
subdir('pipeline')
subdir('lab')
subdir('bench')
