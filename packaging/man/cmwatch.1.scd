cmwatch(1)

# NAME

cmwatch - tell which RDMA connections fail, and what to drain

# SYNOPSIS

*cmwatch* _subcommand_ [_options_]

# DESCRIPTION

*cmwatch* watches the RDMA connection manager (CM) and connected QPs. It tells
what failed first, who the culprit is, and whose job it hits. Logs go to
standard error and results to standard output. Each subcommand takes *--help*.

# SUBCOMMANDS

## agent

Turns RDMA events into rate-limited logs and Prometheus metrics, and keeps a
bounded recording. It serves _/metrics_, _/facts_, _/progress_, _/healthz_ and _/readyz_. Started as
root, it starts the kernel probe and the LTTng session daemon if they are not
running, and gives up its privileges.

*--config* _file_
	See *cmwatch-config*(5). Options win over the file.

*--check-config*
	Check the configuration and exit.

*--listen* _host_:_port_
	Where to serve, or *none*. The default is 127.0.0.1:10987.

*--state-dir* _directory_
	Where recordings and evidence go.

*--no-kernel*
	Leave out the kernel probe and the kernel log.

*--log-format* text|json|journal
	The default is text.

*--cleanup*
	End the LTTng sessions that a stopped agent left recording, and exit.

## kernel-probe

Forwards the kernel's CM events to the agent. It needs root.

*--config* _file_
	The same file as the agent's.

*--cleanup*
	Remove what a killed probe left in tracefs, and exit.

## status

Shows the faults that last, then what is stuck or pending, and whose it is.

*--state-dir* _directory_
	The running agent's.

*--format* text|json
	The default is text.

*--watch*
	Show it again every second. JSON is then one object a line.

## connections

Lists every CM connection and connected QP, with its state, age, device, peer
and job. It takes *--state-dir* and *--format* as *status* does.

*--peer* _address_, *--device* _name_, *--pid* _n_, *--job* _name_
	Only those that match.

## bundle

Packs the recording, the status, the kernel log, versions, ports, GIDs and
counters into one archive, which *analyze* reads. It holds nothing from the
configuration, and can be made without a running agent.

*--output* _file_.tar.gz
	The archive to make. It must not exist.

*--state-dir* _directory_
	The agent's.

## doctor

Checks each prerequisite of the agent, and of a job in its place, and says how to
mend it. It takes *--config*, *--state-dir* and *--format*.

## check

Says in one line whether this node may take jobs. It takes *--config*,
*--state-dir* and *--format*.

*--for* nagios|npd|prolog|nhc|slurm|kubernetes
	Whose exit statuses to use. *nhc* keeps failing until the node has been well
	for 60 s. The last two also tell that scheduler.

*--dry-run*
	Print what would be told to the scheduler.

## accept _device_[/_port_]

As root: a repaired or removed port starts afresh, and its flapping fault ends.
It takes *--state-dir*.

## explain [_path_...]

Asks many hosts' agents why a job died. It takes the options of *analyze*; with
*--job* alone, it finds the job's hosts from Slurm, by a name such as 4711,
4711_3, 4711+1 or a SLUID.

*--agents* _hostlist_, *--prometheus* _url_
	Ask these hosts, such as gpu[001-512], or all that Prometheus scrapes.

*--credentials* _file_, *--ca* _file_
	A file that holds _name_:_password_, and the agents' certificate authority.

## facts

Prints what this host saw in the last day, for *analyze*. An ordinary user gets
only their own. It takes *--state-dir*, *--since* and *--until*.

## run -- _command_...

Runs an unmodified librdmacm program under the preload probe.

*--output* _directory_
	Record into this directory, even if an agent runs.

## ping _host_...

Makes connections to *cmwatch listen* or *cmwatch prober* on each host, times
each phase and explains each failure. A _host_ may be a list, such as n[2-4].

*--job* _name_, *--agents* _hostlist_
	Instead test each RDMA address that those hosts' agents state, from the matching
	rail. That needs no listener. *--credentials* and *--ca* are as for *explain*.

*--port* _n_
	The default is 7471.

*--count* _n_, *--parallel* _n_
	Connections to each host, in all and at a time.

*--cm-retries* _n_
	Give up after this many retransmissions, from 0 to 15.

*--timeout* _duration_
	Each connection's deadline, such as 500ms or 2s.

*--size* _bytes_
	Also demand an echo of this many bytes. 4096 finds an MTU black hole.

*--source* _address_
	Leave by the device that has this address.

*--format* text|json
	The default is text.

## prober

Tests paths when Prometheus asks, and answers other probers on CM port 7471. It
serves _/metrics_, _/healthz_, _/readyz_ and

	/probe?target=HOST[:PORT]&module=reach|connect|echo[&source=ADDRESS]

*reach* needs nothing on the target, *connect* a listener, and *echo* another
prober. Add *debug=true* for the probe in words.

*--config* _file_
	The same file as the agent's.

*--listen* _host_:_port_
	Where to serve, or *none*. The default is 127.0.0.1:10988.

## listen [_host_]

Accepts connections and echoes their messages. It takes *--port*.

## analyze _path_...

Reports on saved recordings, kernel and job logs, and ftrace text, also when
compressed or in a tar or zip archive. The path *-* is standard input.

*--format* text|json|prometheus|html|brief
	The default is text. *brief* is the conclusion in one line.

*--since* _time_, *--until* _time_
	A date and time, a time ago such as *-1h*, or seconds since boot.

*--peer* _address_, *--device* _name_, *--pid* _n_, *--job* _name_
	Only the connections that match.

*--timeline*
	Show each matching connection's events.

# EXIT STATUS

0 when done, 1 when what was tried failed, 2 for bad usage or unreadable input.
*run* passes on its command's status, and *check* follows its caller's convention.

# FILES

_/etc/cmwatch/config.json_
	The configuration, if it exists.

_/etc/cmwatch/credentials_
	The default of *--credentials*, if the caller can read it.

_/etc/cmwatch/dialects.d/\*.json_
	A site's own log rules for *analyze*. *CMWATCH_DIALECTS* names another directory.

_/var/lib/cmwatch/traces_
	The recording, which *babeltrace2*(1) also reads.

_/var/lib/cmwatch/incidents_
	Evidence saved when a destroy hangs or a local device fails.

# SEE ALSO

*cmwatch-config*(5), *rdma_cm*(7), *lttng*(1)
