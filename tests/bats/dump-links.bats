#!/usr/bin/env bats
# vpipe-dump on links: real captures, traces and saved streams.

load helpers
load dump

send_files() {
	start_background far run_in_sandbox vpipe-demux -l 7000 --node far -d inbox
	wait_for_port 7000 run_in_sandbox
	run_in_sandbox vpipe-mux -c 7000 --node near -z --lines=log big log empty
	wait_for_exit far
}

capture_files() {
	create_random_file big 300000
	seq 20000 >log
	: >empty
	start_ethernet_sandbox
	start_capture link lo
	start_capture any any
	send_files
	stop_capture link
	stop_capture any
}

has_unread_bytes() {
	run_in_sandbox ss -Htn 'sport = :7000' | awk '$2 > 1000 { found = 1 } END { exit !found }'
}

assert_extracts_files() {
	vpipe-dump -r "$1" --extract "$1.d"
	diff -r inbox "$1.d"
	cmp big "$1.d/big"
}

@test "every link layer, offload setting and packet order decodes to the same frames and payload" {
	capture_files
	run -0 vpipe-dump -r link.pcap
	assert_line --regexp '^[0-9:.]{15} 127.0.0.1:[0-9]+ > 127.0.0.1:7000 END big bytes=300000 '
	assert_line --regexp ' DATA log offset=0 bytes=[0-9]+ message=0 .* deflated='
	assert_summary link.pcap '[.pipes[] | [.name, .bytes, .result]] | sort ==
		[["big", 300000, "complete"], ["empty", 0, "complete"],
		["log", 108894, "complete"]]'

	assert_same_frames link.pcap vlan qinq sll sll2 raw null loop ipv6 fragments \
		ipv6-fragments no-length twice retransmit
	list_frames any.pcap | diff expected -
	assert_extracts_files link.pcap

	# A response that is reordered before the OPEN of its pipe is printed without the name.
	rewrite-capture reorder <link.pcap >reordered.pcap
	diff <(cut -d' ' -f1,3- expected | sort) \
		<(list_frames reordered.pcap | cut -d' ' -f1,3- | sort)
	assert_extracts_files reordered.pcap
}

@test "a snapped, truncated, late or lossy capture is decoded as far as possible, with a diagnostic" {
	capture_files
	rewrite-capture snap 200 <link.pcap >snapped.pcap
	run -0 vpipe-dump -r snapped.pcap
	assert_line --regexp ' PREFACE version=1 two_way dials$'
	assert_line --regexp ' GAP bytes=[0-9]+$'
	assert_line --regexp ' (DATA|OPEN) .* length=[0-9]+ cut'
	assert_line --partial 'packets truncated by the snap length'
	refute_output --regexp 'damaged|invalid|JUNK'

	head -c 100001 <(rewrite-capture vlan <link.pcap) >truncated.pcap
	until ! tcpdump -r truncated.pcap >/dev/null 2>&1; do truncate -s -1 truncated.pcap; done
	run -1 vpipe-dump -r truncated.pcap
	assert_line --partial ' OPEN big '
	assert_line --partial 'truncated.pcap: the file is truncated inside packet'

	rewrite-capture late 30 <link.pcap >late.pcap
	assert_summary late.pcap \
		'.frames > 0 and any(.pipes[]; .name == null and .result == "complete")'

	rewrite-capture lose 20 <link.pcap >lossy.pcap
	assert_summary lossy.pcap \
		'.tcp_holes > 0 and .damaged_frames == 0 and any(.pipes[]; .missing > 0)'
	run -1 vpipe-dump -r lossy.pcap --extract out
	assert_line --regexp 'not extracted: the capture lacks'
	assert [ ! -e out/big ]
	assert [ -z "$(find out -name '*partial*')" ]
}

@test "on SIGINT, a capture started during a stall names the blocking end of each pipe" {
	start_sandbox
	mkfifo blocked idle capture
	exec 8<>blocked 9<>idle
	start_background far run_in_sandbox vpipe-demux -l 7000 --node far --timeout 6 \
		db=blocked log=/dev/null
	start_background near run_in_sandbox vpipe-mux -c 127.0.0.1:7000 --node near \
		--trace near.pcap db=/dev/urandom log=idle
	wait_until summary_matches near.pcap '.pipes[] | select(.name == "db") | .waits.sink > 0.2'

	start_background dump vpipe-dump -r capture --summary
	start_background tcpdump run_in_sandbox sh -c \
		'tcpdump -Z root -i any --immediate-mode -U -w - port 7000 | tee copy.pcap >capture'
	wait_until summary_matches copy.pcap '[.pipes[].name] | sort == ["db", "log"]'
	send_signal INT dump
	wait_for_exit dump
	assert_text dump.out '^db: The sender 127.0.0.1:[0-9]+ .*waiting.* for the receiver 127.0.0.1:7000, whose sink'
	assert_text dump.out \
		'^log: The receiver 127.0.0.1:7000 .*waiting.* for the sender .*, whose source'
}

@test "a stopped receiver is distinguished from one with a slow sink" {
	start_sandbox
	start_background far run_in_sandbox vpipe-demux -l 7000 --window 64M live=-
	mkfifo live
	exec 8<>live
	start_background near run_in_sandbox vpipe-mux -c 127.0.0.1:7000 --timeout 100 live
	echo hello >&8
	wait_for_text far.out hello
	send_signal STOP far
	start_background dump run_in_sandbox vpipe-dump -i lo --summary
	wait_for_text dump.err listening
	head -c 60000 /dev/urandom >&8
	wait_until has_unread_bytes
	sleep 1 # the wait that the summary must report
	terminate_process dump
	assert_text dump.out \
		'and is still waiting, for the receiver 127.0.0.1:7000, which was not reading'
}

@test "a keyed link is identified, and its frames are not decoded" {
	start_ethernet_sandbox
	create_key k
	start_capture link lo
	start_background far run_in_sandbox vpipe-demux --key k -l 7000 stdin=-
	echo hello | run_in_sandbox vpipe-mux --key k -c 127.0.0.1:7000
	stop_capture link

	run -0 vpipe-dump -r link.pcap
	assert_line --regexp 'PREFACE .* keyed$'
	assert_line --partial 'TLS note="a keyed link: only --trace shows its frames"'
	refute_output --partial HELLO
	run -0 vpipe-dump -r link.pcap --summary
	assert_line 'keyed two-way link (--trace is required to show the pipes)'
}

@test "a resumed link is followed across its connections" {
	start_ethernet_sandbox
	create_random_file first 200000
	create_random_file second 200000
	mkfifo input
	start_capture link lo
	start_background far run_in_sandbox vpipe-demux -l 7000 stdin=-
	start_background hop run_in_sandbox socat TCP-LISTEN:7001,bind=127.0.0.1,reuseaddr \
		TCP:127.0.0.1:7000
	wait_for_port 7000 run_in_sandbox
	start_background near run_in_sandbox sh -c 'exec vpipe-mux -c 7001 --resume <input'
	exec 8>input
	cat first >&8
	wait_until has_size far.out 200000
	kill_process hop
	start_background hop run_in_sandbox socat TCP-LISTEN:7001,bind=127.0.0.1,reuseaddr \
		TCP:127.0.0.1:7000 8>&-
	cat second >&8
	exec 8>&-
	wait_for_exit near
	stop_capture link

	assert_summary link.pcap '(.links | length) == 1 and .links[0].connections >= 2 and
		(.pipes | length) == 1 and .pipes[0].result == "complete" and
		.pipes[0].bytes == 400000 and
		.pipes[0].waits.resume > 0' port 7001
	vpipe-dump -r link.pcap --extract out port 7001
	cat first second | cmp - out/stdin
}

@test "a trace contains the plaintext of a keyed link, has mode 600, and omits the resume secret" {
	start_ethernet_sandbox
	create_key k
	create_random_file big 300000
	install -m 644 /dev/null near.pcap
	start_background far run_in_sandbox vpipe-demux --key k -l 7000 \
		--trace far.pcap big=/dev/null
	run_in_sandbox vpipe-mux --key k -c 127.0.0.1:7000 --resume --trace near.pcap big
	wait_for_exit far
	assert_equal "$(stat -c %a near.pcap far.pcap)" $'600\n600'
	for end in near far; do
		tcpdump -nr $end.pcap >/dev/null
		vpipe-dump -r $end.pcap --extract $end
		cmp big $end/big
		assert_summary $end.pcap '.links[0].keyed and .pipes[0].result == "complete"'
		# The last 32 bytes of each packet that contains a HELLO, whose type is 2.
		run -0 sh -c "tcpdump -nxr $end.pcap 'ip[40:4] = 0xf7565002' 2>/dev/null |
			sed 's/^\t0x[0-9a-f]*: //; s/^[0-9].* IP .*/@/' | tr -d ' \n' | tr @ '\n'"
		assert_equal "$(grep -cE '0{64}$' <<<"$output")" 2
	done
}

@test "a blocked trace does not stall a transfer, and a slow one is complete in bounded memory" {
	create_random_file big 64M
	mkfifo trace
	start_background reader sh -c \
		'exec <trace && wait-for-file unblock && dd bs=512 status=none'
	start_background demux vpipe-demux -l ./socket big=- </dev/null
	start_background mux vpipe-mux -c ./socket --trace trace \
		big=exec:'cat big; wait-for-file end'
	wait_until has_size demux.out 4000000
	touch unblock
	wait_until has_size demux.out $((64 << 20))
	is_sanitized || assert [ "$(get_peak_memory_kb mux)" -lt 45000 ]
	touch end
	wait_for_exit mux
	wait_for_exit reader
	vpipe-dump -r reader.out --extract out
	cmp big out/big
}

@test "a trace write error is reported, and only vpipe-dump links to libpcap" {
	run -1 vpipe-mux --trace missing/trace </dev/null
	assert_output --partial 'cannot write the trace missing/trace: No such file'
	run -0 sh -c 'echo hello | vpipe-mux --trace /dev/full | vpipe-demux'
	assert_line hello
	assert_line --partial '/dev/full: trace stopped by a write error: No space left'
	run -0 sh -c "cd '$VPIPE_BUILD/bin' && grep -l libpcap.so *"
	assert_output vpipe-dump
}

@test "a live capture prints each line at once, and runs without privileges" {
	start_sandbox
	mkfifo input
	exec 8<>input
	start_background dump run_in_sandbox vpipe-dump -i lo -v --extract out tcp 8>&-
	wait_for_text dump.err 'listening on lo'
	assert_text "/proc/$(get_pid dump)/status" $'^CapPrm:\t0+$'
	((EUID != 0)) || assert_text "/proc/$(get_pid dump)/status" $'^Uid:(\t[1-9][0-9]*){4}$'

	start_background far run_in_sandbox vpipe-demux -l 7000 stdin=/dev/null 8>&-
	wait_for_port 7000 run_in_sandbox
	start_background near run_in_sandbox sh -c 'exec vpipe-mux -c 7000 <input' 8>&-
	echo hello >&8
	wait_for_text dump.out 'DATA stdin offset=0 bytes=6'
	exec 8>&-
	wait_for_exit near
	wait_for_text dump.out ':7000 BYE'
	terminate_process dump
	assert_equal "$(<out/stdin)" hello
}

@test "a live capture ends when its interface is removed" {
	start_sandbox
	run_in_sandbox ip link add near up type veth peer name far
	start_background dump run_in_sandbox vpipe-dump -i near
	wait_for_text dump.err 'listening on near'
	run_in_sandbox ip link set near down
	send_signal USR1 dump
	wait_for_text dump.err 'near so far'
	run_in_sandbox ip link delete near
	wait_for_exit dump 1
	assert_text dump.err 'near: The interface disappeared'
}
