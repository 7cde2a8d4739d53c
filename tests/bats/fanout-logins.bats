#!/usr/bin/env bats
# vpipe-fanout through a real sshd on each host: logins, shells, and hosts without vpipe.
# shellcheck disable=SC2016

load fanout

assert_stderr_line() { grep -Eqx -- "$1" <<<"${stderr-}" || fail "no line '$1' in: ${stderr-}"; }

@test "every login shell gets the command as from ssh, despite noisy start-up files" {
	start_fleet vpipe 'plain shell=/bin/dash' 'plain shell=/bin/tcsh' shell=/usr/bin/fish \
		'plain shell=/bin/zsh'
	mkdir -p .config/fish .local/share/fish/generated_completions
	echo 'printf noise' | tee .bashrc .cshrc .zshenv >.config/fish/config.fish
	local words=(printf "'<%s>'" '"a  b"' "'c\\nd'" 'e\!f' '$HOST' '"'"'"'"' $'\n' 'cat >/srv/data')
	create_random_file data 300K
	for i in 1 2 3 4 5; do
		echo "node$i: $(run_on_operator ssh -n "node$i" "${words[@]}")"
	done >expected
	assert_text expected "^node3: noise<a  b><c.nd><e!f><node3><'>$"
	run_fanout -n -w 'node[1-5]' "${words[@]}" | sort | diff expected -
	run_fanout -w 'node[1-5]' "${words[@]}" <data | sort | diff expected -
	assert_received data node{1..5}
	wait_for_idle_fleet
}

@test "hosts that are absent, refuse the login or hang at it fail alone, each with its cause" {
	start_fleet vpipe absent AuthorizedKeysFile=none vpipe shell=/usr/sbin/nologin vpipe plain vpipe
	send_signal STOP node4
	echo '[ $HOST != node6 ] || exec sleep 600' >.bashrc
	create_random_file data 1M
	run -1 --separate-stderr run_fanout --timeout 5 --report report -w 'node[1-8]' \
		'cat >/srv/data' <data
	assert_received data node1 node7 node8
	assert_stderr_line 'vpipe-fanout: node2: login failed: ssh: connect .*: Connection refused'
	assert_stderr_line 'vpipe-fanout: node3: login failed: .*Permission denied \(publickey\)\.'
	assert_stderr_line 'vpipe-fanout: node4: login timed out after 5s \(--timeout\)'
	assert_stderr_line 'vpipe-fanout: node5: login failed: This account is .* not available\.'
	assert_stderr_line 'vpipe-fanout: node6: login timed out after 5s \(--timeout\)'
	assert_equal "${stderr##*$'\n'}" 'vpipe-fanout: 5 of 8 hosts failed: node[2-6]'
	run -0 jq -r '"\(.node) \(.result) \(.bytes) \(.status) \(.reason)"' report
	assert_equal "${#lines[@]}" 8
	assert_line 'node7 complete 1048576 0 null'
	assert_line 'node8 complete 1048576 0 null'
	assert_line 'node4 failed 0 null login timed out after 5s (--timeout)'
}

@test "without vpipe, success means that the command read all input and exited 0" {
	start_fleet plain plain plain plain plain
	local reason="the command exited before reading all of its input"
	reason+=" (append '&& cat >/dev/null' to discard the rest)"
	printf 'abc\0' >data
	run -1 --separate-stderr run_fanout -w 'node[1-5]' 'case $HOST in
		node1) dd bs=1 count=4 ;; node2) dd bs=1 count=3 ;; node3) cat; exit 255 ;;
		node4) cat; kill -KILL 0 ;; node5) ;;
		esac >/dev/null 2>&1' <data
	assert_equal "$(sort <<<"$stderr")" "$(printf 'vpipe-fanout: %s\n' \
		'4 of 5 hosts failed: node[2-5]' \
		"node2: $reason" \
		'node3: the command exited with status 255' \
		'node4: the connection was lost (ssh exited with status 255)' \
		"node5: $reason")"
}

@test "an ssh that has no stdin, or that allocates a terminal, is refused" {
	start_fleet plain
	echo text >data
	run -1 run_fanout --ssh 'ssh -n' -w node1 'cat >/srv/data' <data
	assert_line --partial 'node1: login failed: ssh must forward stdin'
	if ((EUID == 0)); then # in a user namespace, sshd cannot set the terminal's group
		run -1 run_fanout --ssh 'ssh -tt' -w node1 'cat >/srv/data' <data
		assert_output --partial 'ssh must not allocate a terminal'
	fi
	assert [ ! -e node1/data ]
}

@test "a jump host is used, and a login that it drops under load is retried" {
	start_fleet MaxStartups=1 vpipe
	printf 'Host inner\nHostName 10.77.0.3\nProxyJump node1\n' | cat - "$STATE/fleet/config" >config
	run -0 run_fanout --ssh 'ssh -F config' -w inner 'cat; echo ${SSH_CLIENT%% *}' <<<text
	assert_output $'inner: text\ninner: 10.77.0.2'

	start_background unauthenticated run_on_operator socat -u TCP:10.77.0.2:22 -
	wait_for_text unauthenticated.out SSH
	run -1 run_fanout -v -n --ssh 'ssh -F config' -w inner,node1 true
	assert_equal "$(grep -c 'inner: retrying: login failed: ' <<<"$output")" 3
	assert_equal "$(grep -c 'node1: retrying: login failed: ' <<<"$output")" 3
}

@test "the ControlPersist master of a jump host survives the failure of the host that started it" {
	start_fleet plain plain plain
	printf '%s\n' 'Host node2 node3' 'ProxyJump node1' 'Host node1' 'ControlMaster auto' \
		'ControlPersist 60' 'ControlPath master' | cat - "$STATE/fleet/config" >config
	create_random_file data 8M
	start_background fanout run_fanout --ssh 'ssh -F config' --timeout 5 -f 1 -w node2,node3 \
		'[ $HOST = node3 ] || sleep 600; cat >/srv/data; until [ -e go ]; do sleep 0.2; done' <data
	wait_for_text fanout.err '^vpipe-fanout: node2: '
	wait_until run_in_sandbox sh -c '[ "$(ip netns pids lan-r2 | wc -l)" = 1 ]'
	touch go
	wait_for_exit fanout 1
	assert_text fanout.err '1 of 2 hosts failed: node2$'
	assert_received data node3
	assert_equal "$(grep -c 'Accepted publickey' node1.err)" 1
}

@test "SIGKILL of the operator leaves nothing running, and gives no command an end of file" {
	start_fleet plain plain
	start_background fanout run_fanout -n -w 'node[1-2]' \
		'trap "touch /srv/cleaned; exit" TERM; echo up; sleep 600 & wait'
	wait_until has_lines fanout.out 2
	kill_process fanout
	wait_for_idle_fleet
	ls node{1,2}/cleaned

	start_background fanout run_fanout -w 'node[1-2]' \
		'echo up; [ $HOST = node1 ] || sleep 600; cat && touch /srv/committed' \
		< <(exec 3>&- && echo data && wait-for-file never)
	wait_until has_lines fanout.out 3
	kill_process fanout
	wait_for_idle_fleet
	assert [ ! -e node1/committed ]
}

@test "a silent command is waited for, but not a host whose link is lost" {
	start_fleet plain plain
	echo text >data
	local command='cat; echo up; until [ -e go ]; do sleep 0.2; done' name
	start_background with-input run_fanout --timeout 5 -w 'node[1-2]' "$command" <data
	start_background no-input run_fanout --timeout 5 -n -w 'node[1-2]' "$command"
	wait_until has_lines with-input.out 4
	wait_until has_lines no-input.out 2
	run_on_host lan-br ip link set to-r2 nomaster
	for name in with-input no-input; do
		wait_for_text "$name.err" '^vpipe-fanout: node2: no response for 5s \(--timeout\)$'
	done
	touch go
	for name in with-input no-input; do
		wait_for_exit "$name" 1
		assert_text "$name.err" '^vpipe-fanout: 1 of 2 hosts failed: node2$'
	done
}

@test "a daemon that the command starts, and a ControlPersist master, outlive the run" {
	start_fleet plain
	local ssh="ssh -o ControlMaster=auto -o ControlPersist=60 -o ControlPath=master"
	run_fanout -n --ssh "$ssh" -w node1 'sleep 600 >/dev/null 2>&1 & echo $! >pid'
	echo text | run_fanout --ssh "$ssh" -w node1 'cat >/srv/text'
	assert_equal "$(<node1/text)" text
	assert_equal "$(grep -c 'Accepted publickey' node1.err)" 1
	is_pid_alive "$(<pid)"
	run_on_operator ssh -o ControlPath=master -O exit node1
}
