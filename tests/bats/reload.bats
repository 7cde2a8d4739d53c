#!/usr/bin/env bats
# SIGHUP, and the rotation of --report and --trace.

load link
load relays

# assert_report FILE NAME...: FILE has one line for each of the NAMEs.
assert_report() { assert_equal "$(jq -r .name "$1" | xargs)" "${*:2}"; }

@test "a relay starts a new report and trace, and keeps its links and pipes" {
	start_relay a --report report --trace trace
	start_subscriber demux a -k -d out
	vpipe-mux -q -c ./a.sock first=data
	wait_for_text report first
	start_background mux vpipe-mux -c ./a.sock "second=$GATED_SOURCE"
	wait_until has_size out/second.partial 1
	mv report report.1 && mv trace trace.1
	send_signal HUP a
	wait_until test -e report -a -e trace
	touch go
	wait_for_exit mux
	cmp data out/second
	terminate_process a
	assert_report report.1 first
	assert_report report second
	assert_equal "$(stat -c %a trace)" 600
	run -0 vpipe-dump -r trace.1
	assert_line --partial 'OPEN second'
	run -0 vpipe-dump -r trace
	assert_line --partial END
	refute_line --partial 'OPEN first'
}

@test "files that were not rotated are kept, and so is one that cannot be reopened" {
	mkdir logs
	start_demux -k --report logs/report --trace trace '*=exec:cat >/dev/null'
	vpipe-mux -c "$PORT" first=data
	mv logs moved
	send_signal HUP demux
	wait_for_text demux.err 'logs/report: cannot reopen the report'
	vpipe-mux -c "$PORT" second=data
	terminate_process demux
	assert_report moved/report first second
	run -0 vpipe-dump -r trace
	assert_line --partial 'OPEN first'
	assert_line --partial 'OPEN second'
}

@test "a collector with --keep and no file of its own survives SIGHUP" {
	start_demux -k '*=exec:cat >/dev/null'
	send_signal HUP demux
	vpipe-mux -c "$PORT" data
	terminate_process demux
}

@test "a relay under --stdio survives SIGHUP, and exits with its link" {
	start_background demux vpipe-demux -d out \
		--via 'sh -c "echo \$\$ >pid; exec chan-relay --stdio -l ./a.sock"'
	wait_until relay_status_matches a .relay
	kill -s HUP "$(<pid)"
	vpipe-mux -q -c ./a.sock data
	cmp data out/data
	send_signal TERM demux 2>/dev/null || true
	wait_until not is_pid_alive "$(<pid)"
}

@test "a sender reopens its report, and without one is ended by SIGHUP" {
	start_demux -k -d out
	start_mux --report report "x=$GATED_SOURCE"
	start_background plain vpipe-mux -c "$PORT" "y=$GATED_SOURCE"
	wait_until test -s out/x.partial -a -s out/y.partial
	send_signal HUP plain
	wait_for_exit plain 129
	rm report
	send_signal HUP mux
	wait_until test -e report
	touch go
	wait_for_exit mux
	assert_report report x
}

@test "a report that nobody reads does not delay pipes" {
	local report_fd
	seq 1000 | split -l 1 -a 3 -d
	mkfifo report
	exec {report_fd}<>report
	start_demux -k --report report '*=/dev/null'
	timeout 60 vpipe-mux -c "$PORT" x???
	assert_equal "$(timeout 60 head -n 1000 <&"$report_fd" | grep -c complete)" 1000
	terminate_process demux
}
