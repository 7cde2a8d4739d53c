#!/usr/bin/env bats
# The file formats, link types and tunnels that vpipe-dump decodes.

load helpers
load dump

SAMPLE_CAPTURE=$ROOT/tests/golden/1/specimens.pcap

SECTION_BLOCK=0a0d0d0a1c0000004d3c2b1a01000000ffffffffffffffff1c000000
RAW_IP_INTERFACE_BLOCK=0100000014000000650000000000000014000000
UDP_PACKET=4500001c00000000401100000a0000010a0000020001000200080000

# Writes the sample capture as base.pcap, on Ethernet, and their lines as `expected`.
setup() {
	common_setup
	set -o pipefail
	rewrite-capture ethernet <"$SAMPLE_CAPTURE" >base.pcap
	vpipe-dump -q -r base.pcap >expected
	has_lines expected 40
}

# assert_expected_lines [ARGUMENT...]: vpipe-dump prints `expected`, with its times and addresses.
assert_expected_lines() { vpipe-dump -q "$@" >actual && diff expected actual; }

# apply_transforms TRANSFORM...: prints base.pcap as rewritten by each TRANSFORM in turn.
apply_transforms() {
	if (($#)); then
		apply_transforms "${@:1:$#-1}" | rewrite-capture "${@: -1}"
	else
		cat base.pcap
	fi
}

# make_pcapng TRANSFORM...: writes mixed.pcapng, with one interface for each TRANSFORM.
make_pcapng() {
	local transform
	for transform; do apply_transforms "$transform" >"$transform.pcap"; done
	interleave-pcapng "${@/%/.pcap}" >mixed.pcapng
}

@test "gzip input is decompressed, from a file, redirected stdin and a pipe" {
	gzip -k base.pcap
	assert_expected_lines -r base.pcap.gz
	assert_expected_lines <base.pcap.gz
	dd if=base.pcap.gz bs=1 status=none | assert_expected_lines
	make_pcapng ethernet raw
	gzip <mixed.pcapng | assert_expected_lines

	seq 200000 >data
	vpipe-mux data | gzip -1 >stream.gz
	vpipe-dump -r stream.gz --extract out
	cmp data out/data
}

@test "gzip members are concatenated, and trailing zeroes are ignored" {
	{
		head -c 2 base.pcap | gzip
		gzip </dev/null
		tail -c +3 base.pcap | gzip
		head -c 512 /dev/zero
	} >members.gz
	assert_expected_lines -r members.gz
}

@test "truncated or corrupt gzip data is an error, after the packets before it" {
	gzip <base.pcap >base.gz
	for size in 3 12 500 -8 -1; do
		run -1 vpipe-dump -q < <(head -c $size base.gz)
		assert_line 'vpipe-dump: stdin: the gzip data is truncated'
	done
	assert_line "$(tail -n 1 expected)"

	run -1 vpipe-dump -q < <(head -c -8 base.gz && print_hex_bytes 0000000000000000)
	assert_line 'vpipe-dump: stdin: invalid gzip data: incorrect data check'
	run -1 vpipe-dump -q < <(cat base.gz && echo trailer)
	assert_line 'vpipe-dump: stdin: invalid gzip data: incorrect header check'
	run -1 vpipe-dump -q < <(head -c 50 base.pcap | gzip)
	assert_line --partial 'the file is truncated inside packet'
}

@test "the last packet of a gzip or pcapng stream is printed while the pipe stays open" {
	make_pcapng ethernet raw
	gzip <base.pcap | head -c -8 >unfinished.gz
	mkfifo pipe
	for file in unfinished.gz mixed.pcapng; do
		exec 8<>pipe
		start_background dump vpipe-dump -q -r pipe
		cat $file >&8
		wait_until has_lines dump.out "$(($(wc -l <expected) - 1))"
		terminate_process dump
		diff expected dump.out
		exec 8>&-
	done
}

@test "a pcapng may mix link types, snap lengths, time bases and byte orders" {
	make_pcapng ethernet raw sll null ppp nflog
	assert_expected_lines -r mixed.pcapng
	vpipe-dump -q -r base.pcap udp port 7001 >expected
	has_lines expected 5
	make_pcapng ethernet raw sll ppp nflog ppp-direction
	assert_expected_lines -r mixed.pcapng udp port 7001
}

@test "a filter that is invalid for one link type of a pcapng is an error that names it" {
	make_pcapng ethernet raw
	run -2 vpipe-dump -r mixed.pcapng port banana
	run -1 vpipe-dump -r mixed.pcapng ether host 0:0:0:0:0:0
	assert_line --regexp '^vpipe-dump: filter "ether host .*link type Raw IP'
}

@test "a filter reads BSD loopback headers in the byte order of their section" {
	make_pcapng null
	# The headers of this transform are little-endian, as only every second section is.
	assert_summary mixed.pcapng '.packets == 16' ip
}

@test "packets of an unsupported link type are counted, and are an error if there is no other" {
	make_pcapng ethernet usb
	run -0 vpipe-dump -r mixed.pcapng
	assert_line --regexp 'undecodable packets .*: [1-9]'
	assert_summary mixed.pcapng '.frames > 0 and .undecodable_packets == (.packets / 2 | floor)'
	make_pcapng usb
	for file in usb.pcap mixed.pcapng; do
		run -1 vpipe-dump -r $file
		assert_line --partial "$file: unsupported link type USB"
	done
}

@test "simple and obsolete pcapng packet blocks are read" {
	print_hex_bytes $SECTION_BLOCK $RAW_IP_INTERFACE_BLOCK \
		03000000 2c000000 1c000000 $UDP_PACKET 2c000000 \
		02000000 3c000000 0000 0700 0000000000000000 1c000000 1c000000 $UDP_PACKET \
		3c000000 >old.pcapng
	assert_summary old.pcapng '.packets == 2 and .udp_datagrams == 2 and .cut_packets == 0'
}

@test "an invalid pcapng is an error that names the field" {
	local blocks message
	while IFS='|' read -r blocks message; do
		run -1 vpipe-dump < <(print_hex_bytes $SECTION_BLOCK \
			$RAW_IP_INTERFACE_BLOCK "${blocks// /}")
		assert_output --partial "$message"
	done <<-EOF
		06000000 08000000 08000000|invalid block length 8
		06000000 0e000000 00000000|invalid block length 14
		06000000 fcffffff 00000000|block length 4294967292 exceeds the limit of 16
		05000000 0c000000 10000000|block length 12 differs from trailing length 16
		06000000 10000000 01000000 10000000|undefined interface 1
		06000000 20000000 00000000 0000000000000000 ffffffff ffffffff 20000000|a packet block is shorter
		01000000 18000000 01000000 00000000 09000100 18000000|an interface description block is shorter
		01000000 1c000000 01000000 00000000 09000100 14000000 1c000000|if_tsresol of interface 1
		0a0d0d0a 1c000000 01020304|unknown byte-order magic 0x01020304
		${SECTION_BLOCK/1a01/1a02}|unsupported pcapng version 2
		$SECTION_BLOCK 03000000 10000000 00000000 10000000|undefined interface 0
		06000000 20000000 00000000 00|the file is truncated inside packet
		06|the file is truncated inside packet
	EOF
}

@test "every link type decodes to the same frames" {
	for transform in ppp ppp-compressed ppp-serial ppp-cisco pppd ppp-direction pppoe \
		pppoe-ethernet \
		cisco-hdlc mpls nflog nflog-big-endian pflog enc wlan wlan-mesh radiotap; do
		apply_transforms $transform | assert_expected_lines || fail "link type $transform"
	done
	apply_transforms wlan-encrypted >encrypted.pcap
	assert_summary encrypted.pcap '.frames == 0 and .undecodable_packets == .packets'
}

@test "every tunnel decodes to the same frames, with the inner addresses" {
	for transform in vxlan vxlan-gpe geneve geneve-options gre gre-ethernet erspan-1 erspan-2 \
		erspan-3 ipip; do
		apply_transforms $transform | assert_expected_lines || fail "tunnel $transform"
	done
	apply_transforms vxlan ipv6 | assert_expected_lines
}

@test "fragments are reassembled inside and outside a tunnel" {
	seq 5000 | vpipe-mux --trace trace.pcap >/dev/null
	rewrite-capture ethernet <trace.pcap >base.pcap
	vpipe-dump -q -r base.pcap >expected
	apply_transforms fragments geneve fragments | assert_expected_lines
}

@test "8 nested tunnels are decoded, and a ninth is counted as undecodable" {
	local tunnels=(vxlan gre ipip geneve vxlan gre ipip geneve)
	apply_transforms "${tunnels[@]}" | assert_expected_lines
	apply_transforms "${tunnels[@]}" ipip >deep.pcap
	assert_summary deep.pcap '.frames == 0 and .undecodable_packets == .packets'
}

@test "a transfer through the kernel's VXLAN is extracted from the underlay" {
	start_sandbox
	run_in_sandbox testnet up t 1
	run_on_host t-s ip link add vx up mtu 1400 gso_max_segs 1 type vxlan id 5 \
		remote 10.77.0.2 dstport 8472 ||
		skip "the kernel has no VXLAN"
	run_on_host t-r1 ip link add vx up mtu 1400 gso_max_segs 1 type vxlan id 5 \
		remote 10.77.0.1 dstport 8472
	run_on_host t-s ip address add 10.88.0.1/24 dev vx
	run_on_host t-r1 ip address add 10.88.0.2/24 dev vx
	create_random_file image 100K
	start_capture underlay eth0 run_on_host t-s
	start_background receiver run_on_host t-r1 vpipe-demux --no-key -l 10.88.0.2:7000 \
		image=/dev/null
	wait_for_port 7000 run_on_host t-r1
	run_on_host t-s vpipe-mux --no-key -c 10.88.0.2:7000 image
	stop_capture underlay 10.77.0.2 run_on_host t-s
	vpipe-dump -r underlay.pcap --extract out udp port 8472
	cmp image out/image
}

@test "the kernel's NFLOG is captured live, with a filter" {
	start_sandbox
	run_in_sandbox nft \
		'add table ip t; add chain ip t c { type filter hook output priority 0; };
		add rule ip t c log group 5 queue-threshold 1' || skip "the kernel has no NFLOG"
	start_background dump run_in_sandbox vpipe-dump -i nflog:5 dst port 7000
	wait_for_text dump.err 'listening on'
	start_background receiver run_in_sandbox vpipe-demux -l 7000 stdin=/dev/null
	wait_for_port 7000 run_in_sandbox
	echo hello | run_in_sandbox vpipe-mux -c 7000
	wait_for_text dump.out ':7000 BYE'
	terminate_process dump
	assert_text dump.out ':7000 DATA stdin offset=0 bytes=6'
	run -1 grep ':7000 > ' dump.out
}
