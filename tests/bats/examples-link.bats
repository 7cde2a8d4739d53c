#!/usr/bin/env bats
# The manual's examples for links. Both ends share one directory and one loopback.
# shellcheck disable=SC2016

load helpers
load examples

setup() {
	common_setup
	create_random_file big.iso 3M
	seq 1000 >app.log
	seq -f 'INSERT %g' 5000 >app.sql
	create_stub pg_dump 'cat app.sql'
	create_stub psql 'cat >loaded'
	create_stub zfs 'if [ "$1" = send ]; then cat big.iso; else cat >received; fi'
	create_stub make \
		'echo built; echo warned >&2; [ "$1" != test ] || { echo xml >&3; exit 3; }'
}

# start_echo_service PORT
start_echo_service() {
	start_background service socat "tcp-listen:$1,bind=127.0.0.1,fork" exec:cat
	wait_for_port "$1"
}

# assert_echo PORT
assert_echo() {
	wait_for_port "$1"
	assert_equal "$(echo hello | socat -t "$WAIT_TIMEOUT_SECONDS" - "tcp:127.0.0.1:$1")" hello
}

@test "backup: several streams share one ssh connection" {
	start_sshd
	for page in README.md man/vpipe.7; do
		run_example "$page" backup /etc app.log
		cmp backup/db app.sql
		tar xOf backup/etc | cmp - app.log
		rm -r backup
	done
}

@test "tree: a directory is copied and confirmed" {
	mkdir -p site/logs
	cp app.log site/logs
	start_sshd
	run_example README.md tree
	diff -r site backup/site
}

@test "command: the outputs and exit status of a remote command are returned" {
	start_sshd
	run -3 --separate-stderr run_example man/vpipe.7 command
	assert_output built
	[[ ${stderr-} == *warned* ]]
	assert_text report.xml '^xml$'
}

@test "resume: a snapshot is transferred through --via" {
	start_sshd
	for page in README.md man/vpipe.7; do
		run_example "$page" resume
		cmp received big.iso
		rm received
	done
}

@test "parallel: a snapshot is transferred with -P" {
	start_sshd
	run_example man/vpipe.7 parallel
	cmp received big.iso
}

@test "tunnel: a port, a log and a file share one ssh -L tunnel" {
	local far near database entry
	far=$(reserve_port) near=$(reserve_port) database=$(reserve_port) entry=$(reserve_port)
	start_sshd
	start_echo_service "$database"
	start_background far run_example man/vpipe.7 tunnel:far 7000 "$far" 5432 "$database"
	wait_for_port "$far"
	start_background near run_example man/vpipe.7 tunnel:near localhost:7000 "localhost:$far" \
		'L 7000' "L $near" 'c 7000' "c $near" 5432 "$entry"
	assert_echo "$entry"
	echo later >>app.log
	wait_for_text inbox/log later
	wait_until cmp -s inbox/big.iso big.iso
}

@test "bounded: messages are delivered with every channel limit set" {
	run_example man/vpipe.7 bounded 7000 "$(reserve_port)"
	seq 20000 | cmp - events.log
}

@test "mux-copy: files and a command's output are copied and confirmed" {
	start_sshd
	run_example man/vpipe-mux.1 mux-copy
	cmp backup/big.iso big.iso
	cmp backup/app.log app.log
	cmp backup/db app.sql
}

@test "mux-save, demux-saved: a command's outputs are saved in one file and restored" {
	run_example man/vpipe-mux.1 mux-save
	run -0 run_example man/vpipe-demux.1 demux-saved
	assert_line $'stdout\t6\tcomplete'
	assert_text errors.txt '^warned$'
}

@test "mux-forward: a port is forwarded through --via" {
	local web entry
	web=$(reserve_port) entry=$(reserve_port)
	start_sshd
	start_echo_service "$web"
	start_background near run_example man/vpipe-mux.1 mux-forward connect:80 "connect:$web" \
		listen:8080 "listen:$entry"
	assert_echo "$entry"
}

@test "mux-tunnel, tunnel: a port is forwarded in each direction" {
	local redis pg forward reverse example
	redis=$(reserve_port) pg=$(reserve_port)
	start_sshd
	start_echo_service "$redis"
	start_echo_service "$pg"
	for example in 'man/vpipe-mux.1 mux-tunnel' 'README.md tunnel'; do
		forward=$(reserve_port) reverse=$(reserve_port)
		start_background "near$forward" run_example "${example% *}" "${example#* }" \
			connect:6379 "connect:$redis" connect:5432 "connect:$pg" \
			listen:16379 "listen:$forward" listen:15432 "listen:$reverse"
		assert_echo "$forward"
		assert_echo "$reverse"
	done
}

@test "demux-fetch: the receiver opens the connection and fetches the files" {
	start_sshd
	run_example man/vpipe-demux.1 demux-fetch
	cmp loaded app.sql
	cmp fetched/app.log app.log
}

@test "inside-ssh: a trace is summarized and plotted" {
	start_sshd
	run -0 run_example man/vpipe-dump.1 inside-ssh
	assert_output --regexp 'big.iso.*complete'
	assert_text progress.svg big.iso
}

@test "key, demux-collect: a log reaches its host's directory" {
	local port
	port=$(reserve_port)
	run_example man/vpipe.7 key
	start_background logs run_example man/vpipe-demux.1 demux-collect:logs 0.0.0.0:7000 "$port"
	start_background web run_example man/vpipe-demux.1 demux-collect:web logs:7000 "$port"
	wait_for_text "logs/$HOSTNAME/app.log" '^1000$'
}
