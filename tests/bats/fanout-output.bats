#!/usr/bin/env bats
# The command line, output, progress and limits of vpipe-fanout. In place of ssh, a script runs the
# command on this machine.
# shellcheck disable=SC2016

load helpers
load terminal

setup() {
	common_setup
	mkdir bin
	printf '#!/bin/sh\n%s\n%s\n' '[ ! -e login ] || . ./login' \
		'HOST=$1 SHELL=/bin/sh PATH=/usr/bin:/bin exec setsid sh -c "$2"' >bin/ssh
	chmod +x bin/ssh
	PATH=$PWD/bin:$PATH
}

# A command that runs until the file `go` exists.
WAIT_FOR_GO='until [ -e go ]; do sleep 0.1; done'

assert_rejected() { # TEXT ARGUMENT...
	run -2 --separate-stderr vpipe-fanout "${@:2}" </dev/null
	[[ ${stderr-} == "vpipe-fanout: "*"$1"* && $stderr != *$'\n'* ]] || fail "${*:2}: $stderr"
}

@test "host files are read as people save them, and duplicates run once" {
	printf '\357\273\277web[08-10]\r\n\r\n# web11\r  me@db \t# primary\r\nweb09\r\n::1' >hosts
	run -0 vpipe-fanout -n -w web10,a -w a --hostfile hosts --hostfile <(echo b) 'echo $HOST'
	assert_equal "$(sort <<<"$output")" "$(printf '%s: %s\n' ::1{,} a{,} b{,} me@db{,} \
		web08{,} web09{,} web10{,})"
}

@test "an invalid command line is rejected before any login" {
	echo 'touch logged-in' >login
	printf 'a\nb[2-1]\n' >descending
	printf 'a\n' | iconv -t UTF-16 >utf16
	echo '# none' >empty
	assert_rejected 'give -w HOSTS' true
	assert_rejected 'the command is missing' -w a
	assert_rejected 'is empty' --hostfile empty true
	assert_rejected 'descending:2: b[2-1]: ' --hostfile descending true
	assert_rejected UTF-16 --hostfile utf16 true
	assert_rejected 'No such file' --hostfile absent true
	assert_rejected 'is binary' --hostfile /dev/zero true
	assert_rejected 'the limit is 65536 hosts' -w 'a,n[1-99999999999]' true
	assert_rejected 'cannot start with -' -w a,-v true
	assert_rejected 'cannot contain $' -w 'a$b' true
	assert_rejected 'a quote is not closed' --ssh "ssh -o 'a" -w a true
	assert_rejected 'would overwrite' --report empty --hostfile empty true
	assert_rejected 'above 0' -f 0 -w a true
	assert [ ! -e logged-in ]
}

@test "options end at the command, and --ssh is split without a shell" {
	printf '#!/bin/sh\nprintf "<%%s>" "$1" "$2" "$3" >arguments; shift 2; exec ssh "$@"' >wrapper
	chmod +x wrapper
	run -0 vpipe-fanout --ssh "./wrapper 'a b' \$HOME;" -n -w host echo -v --help -w
	assert_output 'host: -v --help -w'
	assert_equal "$(<arguments)" '<a b><$HOME;><host>'
	run -1 vpipe-fanout --ssh ./absent -n -w host true
	assert_line 'vpipe-fanout: host: cannot run ./absent: No such file or directory'
}

@test "VPIPE_KEY_FILE is ignored" {
	VPIPE_KEY_FILE=absent run -0 vpipe-fanout -n -w host echo up
	assert_output 'host: up'
}

@test "stdout and stderr stay apart and unaltered, and a last line gets its newline" {
	vpipe-fanout -n -w a 'printf "\0\033\377\r\n\n out"; printf "err" >&2' >out 2>err
	printf 'a: \0\033\377\r\na: \na:  out\n' | cmp - out
	assert_equal "$(<err)" 'a: err'
}

@test "lines of any length stay whole in bounded memory, even if stderr is stdout" {
	command time -f %M -o peak_kb vpipe-fanout -n -w '[1-3]' \
		'seq 20000 >&2 & head -c 20M /dev/zero | tr "\0" $HOST; echo; seq 20000; wait' 2>&1 |
		cat >out
	for host in 1 2 3; do
		{ printf '%s: ' "$host" && head -c 20M /dev/zero | tr '\0' "$host" && echo; } |
			cmp - <(LC_ALL=C grep "^$host: $host$host$host$host$host$host" out)
		seq -f "$host: %.0f" 20000
	done | sed p | sort >expected
	LC_ALL=C grep -v '^.\{10\}' out | sort | cmp - expected
	is_sanitized || assert [ "$(<peak_kb)" -lt 40000 ]
}

@test "a slow reader blocks the commands, and a closed stdout ends the run" {
	mkfifo fifo
	exec 5<>fifo
	start_background fanout sh -c 'exec vpipe-fanout -n -w a,b \
		"echo \$\$ >\$HOST.pid; exec yes" >fifo' 5>&-
	wait_until has_size b.pid 1
	wait_until has_size a.pid 1
	wait_until status_line_matches fanout 'waiting for the reader of stdout' 5>&-
	is_sanitized || assert [ "$(get_peak_memory_kb fanout)" -lt 30000 ]
	exec 5>&-
	wait_for_exit fanout 1
	assert_equal "$(tail -n 2 fanout.err)" "vpipe-fanout: stdout was closed by its reader
vpipe-fanout: 2 of 2 hosts failed: a,b"
	wait_until have_all_processes_exited
	run -1 sh -c 'vpipe-fanout -n -w a echo text >/dev/full'
	assert_line 'vpipe-fanout: cannot write stdout: No space left on device'
}

@test "dshbak and clubak read the output" {
	vpipe-fanout -n -w 'n[1-4]' 'echo one; [ $HOST = n4 ] || echo two' >out
	run -0 dshbak -c <out
	assert_output --partial $'n[1-3]\n----------------\none\ntwo'
	run -0 clubak -b <out
	assert_output --regexp $'n\\[1-3\\] \\(3\\)\n-+\n ?one\n ?two'
}

@test "-f limits the logins in progress, and not the running commands" {
	echo 'mkdir lock || exit 255; sleep 0.05; rmdir lock' >login
	start_background fanout vpipe-fanout -n -f 1 -w 'n[1-4]' "echo up; $WAIT_FOR_GO"
	wait_until has_lines fanout.out 4
	touch go
	wait_for_exit fanout
}

@test "a dropped login is retried, and a refused one is not" {
	cat >login <<-'EOF'
		echo $1 >>attempts
		[ $1 != refused ] || { echo 'Permission denied (publickey).' >&2; exit 255; }
		! mkdir dropped 2>&- || { echo 'kex_exchange_identification: reset' >&2; exit 255; }
	EOF
	run -1 --separate-stderr vpipe-fanout -w busy,refused cat <<<text
	assert_output 'busy: text'
	assert_equal "$(sort attempts | xargs)" 'busy busy refused'
}

@test "hosts take turns under a low descriptor limit, or are refused at once if there is input" {
	run -0 prlimit --nofile=100 vpipe-fanout -n -w 'n[1-50]' echo up
	assert_equal "${#lines[@]}" 50
	run -1 prlimit --nofile=100 vpipe-fanout -w 'n[1-50]' cat </dev/null
	assert_output --regexp '^vpipe-fanout: the limit of 100 open files allows 9 hosts, not 50 '
}

@test "what ssh prints during a login is shown, even while the login waits" {
	echo "echo visit a URL >&2; $WAIT_FOR_GO" >login
	start_background fanout vpipe-fanout -n -w a true
	wait_for_text fanout.err '^a: visit a URL$'
	touch go
	wait_for_exit fanout
}

@test "progress and SIGUSR1 show the hosts in each state, and SIGINT names the unfinished ones" {
	echo "[ \$1 != n6 ] || $WAIT_FOR_GO" >login
	start_background fanout vpipe-fanout --progress --report report -n -f 1 -w 'n[1-7]' \
		"case \$HOST in n[12]) exit ;; n3) exit 1 ;; esac; $WAIT_FOR_GO"
	wait_for_text fanout.err '^vpipe-fanout: 5/7 connected, 2 done, 1 failed, slowest n6$'
	send_signal USR1 fanout
	for line in 'queued: n7' 'logging in: n6' 'running: n\[4-5\]' 'done: n\[1-2\]' 'failed: n3'; do
		wait_for_text fanout.err "^vpipe-fanout: $line$"
	done
	send_signal INT fanout
	wait_for_exit fanout 1
	assert_equal "$(tail -n 1 fanout.err)" 'vpipe-fanout: 5 of 7 hosts failed: n[3-7]'
	assert_equal "$(jq -r 'select(.reason == "interrupted").node' report | xargs)" 'n4 n5 n6 n7'
	wait_until have_all_processes_exited
}

@test "on a terminal there is no input, and output replaces the progress line" {
	open_terminal 80 "vpipe-fanout -w a,b 'cat; [ \$HOST = a ] || $WAIT_FOR_GO; echo up'; echo \$?"
	wait_for_screen '^2/2 connected, 1 done, 0 failed, slowest b$'
	touch go
	wait_for_screen '^0$'
	assert_equal "$(print_screen)" $'a: up\nb: up\n0'
}

@test "a prompt of ssh is not drawn over, and does not time out" {
	echo 'exec 5<>/dev/tty; printf "continue? " >&5; read -r _ <&5; exec 5>&-' >login
	open_terminal 80 'vpipe-fanout --timeout 2 -w a echo up; echo $?'
	wait_for_screen '^continue\?$'
	sleep 3 # past the timeout, and the delay of the progress line
	assert_equal "$(print_screen)" 'continue?'
	run_tmux send-keys yes Enter
	wait_for_screen '^0$'
	assert_equal "$(print_screen)" $'continue? yes\na: up\n0'
}
