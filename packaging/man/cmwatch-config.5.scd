cmwatch-config(5)

# NAME

cmwatch-config - configuration of the cmwatch agent, kernel probe and prober

# DESCRIPTION

_/etc/cmwatch/config.json_ is one JSON object, in which comments are allowed.
The file and each key are optional. *log.burst* below means the key *burst* in
the object *log*. A duration is a string such as "500ms" or "5s".

*cmwatch agent --check-config* names any wrong key or value. A change takes
effect when they restart.

# KEYS

*listen*
	_host_:_port_, or "none". Default "127.0.0.1:10987".

*tls.certificate*, *tls.key*
	PEM files. With them, the listener speaks HTTPS.

*basic_auth*
	An object of user names and their *crypt*(5) password hashes.

*facts.open*
	Serve _/facts_ and _/progress_ without *basic_auth*. Default false.

*slurm.lifted_by*
	Who lifts the drains of *cmwatch check*: cmwatch (the default), nhc or operator.

*ports.ignore*, *ports.expect*
	Ports that are never a fault, and ports that must be up,
	such as ["mlx5_8", "mlx5_9/2"]. The shell's wildcards work.

*textfile*
	Also write the metrics to this file, for node_exporter.

*state_dir*
	Where recordings and evidence go. Default _/var/lib/cmwatch_.

*user*
	Who the agent becomes when it is started as root. Default cmwatch, or else
	nobody.

*log.format*
	"text", "json" or "journal".

*log.burst*, *log.interval*
	Lines of each kind in each interval; a summary counts the rest. Default 10
	in "5s".

*kernel.enabled*, *kernel.kprobes*
	Whether to use the kernel probe, and whether it sets kprobes. Default true.

*kernel.socket*
	Default _/run/cmwatch/kernel.sock_.

*kernel.buffer_kib*
	The tracefs buffer for each CPU. Default 2048.

*qps.enabled*
	Whether to follow connected QPs. Default true.

*qps.queries_per_second*
	How often each device may be asked for its error counters or for a QP's
	state, which can be firmware commands. Default 500; 0 asks nothing.

*limits.qps*
	Connected QPs followed at once. Default 200000.

*recording.max_mib*, *recording.max_age*
	Bounds on the recording. Default 1024 MiB and seven days.

*recording.buffer_kib*
	The LTTng buffer for each CPU. The default depends on the number of CPUs.

*limits.ids*, *limits.devices*, *limits.peers*, *limits.owners*
	Caps on tracked ids and on the values of metric labels.

*slow_call*
	A librdmacm call that takes longer than this is logged.

*incidents.keep*
	How many evidence bundles to keep. Default 16.

*incidents.hook*
	A command, as a list of arguments, to run for an incident. It gets JSON on
	standard input, no shell and no privileges.

*incidents.hook_blames*
	Blames, such as "local_device", whose faults also save evidence and run the
	hook. By default only a destroy hang runs it.

*incidents.hook_at_end*
	Also run the hook when such a fault ends. Default false.

*incidents.hook_timeout*, *incidents.hook_cooldown*
	Its time limit, and the least time between runs. Default "60s" and "5m".

*prober.listen*
	As *listen*, for *cmwatch prober*, which also uses *tls*, *basic_auth* and
	*user*. Default "127.0.0.1:10988".

*prober.port*
	The CM port on which the prober answers, or 0 for none. Default 7471.

*prober.allow*
	The networks that it may probe, such as ["10.0.0.0/8"]. Default all.

*prober.max_probes*, *prober.max_answers*
	Its own probes at once, and connections from others. Default 64 and 128.

# SEE ALSO

*cmwatch*(1)
