#!/usr/bin/env bats
# Files written by each version of the format, which every later version must read. See
# tests/golden/README.md.

load helpers
load dump

GOLDEN=$ROOT/tests/golden
export TZ=UTC

setup() {
	common_setup
	set -o pipefail
	(umask 077 && printf '%064d\n' 0 >key)
	umask 022
}

# Creates the five pipes of golden/1 and of encrypted.vpipe in `expected`.
create_expected_pipes() {
	mkdir expected
	seq 3000 >expected/bytes
	: >expected/empty
	seq 500 >expected/lines
	seq 500 | tr '\n' '\0' >expected/null
	printf '\0\0\0\2hi\0\0\0\0' >expected/framed
}

# assert_sparse_file FILE: it has the content of `sparse`, in less than 64K of storage.
assert_sparse_file() {
	cmp <(echo first && head -c 1048570 /dev/zero && echo last) "$1"
	assert [ $(($(stat -c '%b * %B' "$1"))) -lt 65536 ]
}

# assert_restored_files DIRECTORY: it has the pipes of files.vpipe, with their metadata.
assert_restored_files() {
	find "$1" -mindepth 1 -printf '%P %y %m %T@ %l\n' | sed 's/ $//' | LC_ALL=C sort >listing
	diff - listing <<-EOF
		script f 755 1000000000.1234567890
		sparse f 600 1000000000.1234567890
		tree d 755 1000000000.1234567890
		tree/empty d 750 1000000000.1234567890
		tree/hard-link f 640 1000000000.1234567890
		tree/private d 700 1000000000.1234567890
		tree/private/numbers f 640 1000000000.1234567890
		tree/sparse f 644 1000000000.1234567890
		tree/symlink l 777 1000000000.1234567890 private/numbers
	EOF
	assert_equal "$(<"$1/script")" 'exit 0'
	seq 100 | cmp - "$1/tree/private/numbers"
	assert [ "$1/tree/hard-link" -ef "$1/tree/private/numbers" ]
	assert_sparse_file "$1/sparse"
	assert_sparse_file "$1/tree/sparse"
	assert_equal "$(getfattr --only-values -n user.origin "$1/tree/sparse")" golden
}

@test "vpipe-demux reads saved streams" {
	create_expected_pipes
	for stream in plain deflated; do
		vpipe-demux -d $stream <"$GOLDEN/1/$stream.vpipe"
		diff -r expected $stream
	done
	run -3 --separate-stderr vpipe-demux <"$GOLDEN/1/command.vpipe"
	assert_output out
	# shellcheck disable=SC2154
	[[ $stderr == err* ]]
	run -1 vpipe-demux -d failed <"$GOLDEN/1/failed.vpipe"
	assert_output --partial half
	assert [ ! -e failed/half ]
}

@test "vpipe-dump reads saved streams and traces" {
	create_expected_pipes
	for file in plain.vpipe deflated.vpipe link.pcap group.pcap; do
		vpipe-dump -r "$GOLDEN/1/$file" --extract $file
		diff -r expected $file
		assert_summary "$GOLDEN/1/$file" '[.pipes[].result] == [range(5) | "complete"]'
	done
}

@test "vpipe-demux and vpipe-dump read an encrypted saved stream" {
	create_expected_pipes
	vpipe-demux --key key -d received <"$GOLDEN/2/encrypted.vpipe"
	diff -r expected received
	vpipe-dump --key key -r "$GOLDEN/2/encrypted.vpipe" --extract extracted
	diff -r expected extracted
}

@test "vpipe-demux and vpipe-dump restore a directory, holes, modes and times from a saved stream" {
	for stream in files files-deflated; do
		vpipe-demux -d received-$stream <"$GOLDEN/2/$stream.vpipe"
		assert_restored_files received-$stream
		vpipe-dump -r "$GOLDEN/2/$stream.vpipe" --extract extracted-$stream
		assert_restored_files extracted-$stream
	done
}

@test "vpipe-dump reads durable confirmations and BATCH frames" {
	mkdir expected
	seq 12 | split -d -l 1 - expected/
	seq 500 >expected/lines
	for file in link.pcap batches.vpipe; do
		vpipe-dump -r "$GOLDEN/2/$file" --extract $file
		diff -r expected $file
	done
	assert_summary "$GOLDEN/2/link.pcap" '[.pipes[].result] == [range(13) | "complete"]'
	run -0 vpipe-dump -r "$GOLDEN/2/link.pcap"
	assert_line --regexp 'CREDIT lines .* messages=500 durable=250 '
}

@test "vpipe-dump reads the trace of a continued file and a continued directory" {
	run -0 vpipe-dump -r "$GOLDEN/2/continued.pcap"
	assert_line --regexp 'ANSWER file .* kept=262144 hashed=262144 '
	assert_line --regexp 'SEEK file position=16384 source_offset=262144 '
	assert_line --regexp 'ANSWER tree .* hashed=11 keys=11 '
	assert_line --regexp 'SEEK tree position=16384 source_offset=0 delta '
	assert_summary "$GOLDEN/2/continued.pcap" '[.pipes[] | [.name, .bytes, .skipped, .result]] ==
		[["file", 61440, 245760, "complete"], ["tree", 20247, 0, "complete"]]'
}

@test "vpipe-dump reads the trace of a link to a relay, with a manifest and an attempt" {
	run -0 vpipe-dump -r "$GOLDEN/2/relay.pcap"
	assert_line --regexp 'OPEN /manifest .* pipe_count=2 '
	assert_line --regexp 'OPEN lines .* index=1 pipe_count=2 attempt=1 '
	assert_line --partial 'answer=confirm node=far bytes=1892 state=complete durable=500 '
	vpipe-dump -r "$GOLDEN/2/relay.pcap" --extract out
	seq 500 | cmp - out/lines
	assert_equal "$(<out/script)" 'exit 0'
}

@test "vpipe-dump reads the trace of a parallel link" {
	run -0 vpipe-dump -r "$GOLDEN/2/parallel.pcap.gz" --summary
	assert_line 'two-way link, with 1 added connection (-P)'
	assert_line --partial 'with 16 retransmissions'
	assert_line --regexp '^bytes .* 327680 .* complete$'
	vpipe-dump -r "$GOLDEN/2/parallel.pcap.gz" --extract out
	cmp <(yes | head -c 320K) out/bytes
}

@test "vpipe-dump reads the trace of a group with holes and a further pass" {
	run -0 vpipe-dump -r "$GOLDEN/2/group.pcap"
	assert_line --partial '{ DEFER sparse '
	run -0 vpipe-dump -r "$GOLDEN/2/group.pcap" --summary
	assert_line --regexp '^sparse .* 1048581 .* complete, confirmed by 2 of 2, 1.0M in holes$'
	vpipe-dump -r "$GOLDEN/2/group.pcap" --extract out
	assert_equal "$(stat -c '%n %a %.9Y' out/*)" 'out/sparse 600 1000000000.123456789'
	assert_sparse_file out/sparse
}

@test "vpipe-dump reads the trace of a further pass behind a relay" {
	run -0 vpipe-dump -r "$GOLDEN/2/relay-group.pcap"
	assert_line --regexp 'answer=presence node=r2 state=responding '
	assert_line --regexp 'DEMAND sparse .*rewind=0 '
	assert_line --regexp 'REWOUND sparse offset=1048581 position=0 '
	vpipe-dump -r "$GOLDEN/2/relay-group.pcap" --extract out
	assert_sparse_file out/sparse
}

@test "vpipe-dump reads the trace of vpipe-fanout" {
	run -0 vpipe-dump -r "$GOLDEN/2/fanout.pcap"
	assert_line --partial '{ feed generation=2 offset=0 addresses=10.77.0.3:33163 }'
	assert_line --partial '{ input_end size=13893 checksum=a46e7aeea039d289 }'
	assert_line --partial '{ result status=0 }'
	vpipe-dump -r "$GOLDEN/2/fanout.pcap" --extract out
	seq 3000 | cmp - out/input.1.0
	assert_equal "$(cat out/input.stdout out/input.stdout.2)" $'3000\n3000'
}

@test "the output for the specimens matches the golden files" {
	for specimens in "$GOLDEN"/{1,2}/specimens; do
		vpipe-dump -q -r "$specimens.pcap" -x | diff "$specimens.txt" -
		vpipe-dump -q -r "$specimens.pcap" --key key --json | diff "$specimens.json" -
		vpipe-dump -q -r "$specimens.pcap" --summary | diff "$specimens.summary" -
	done
	run -1 vpipe-dump -r "$GOLDEN/1/specimens.pcap" --extract 1
	assert_equal "$(cat 1/db 1/log 1/image)" $'sixteen bytes...and more\na\nb\ncd\nan image file'
	run -1 vpipe-dump -r "$GOLDEN/2/specimens.pcap" --extract 2
	cmp <(head -c 8192 /dev/zero && echo end) 2/disk
	cmp <(head -c 1M /dev/zero) 2/image
	assert_equal "$(cat 2/job.stdout 2/events)" $'ok\nok\nc\nd'
}

@test "the encoding of the specimens matches the golden captures" {
	for version in 1 2; do
		tcpdump -tnxr - <"$GOLDEN/$version/specimens.pcap" >expected
		write-specimens-$version | tcpdump -tnxr - | diff expected -
	done
}

@test "each type of frame, record and response in the manual has a specimen" {
	sed -En 's/^\.Ss (.* )?([A-Z]+) \([0-9]+\)$/\2/p' "$ROOT"/man/vpipe-{wire,datagram}.5 |
		grep -vx UUID | sort -u >types
	has_lines types 30
	grep -hoE '\b[A-Z]+\b' "$GOLDEN"/*/specimens.txt | sort -u >printed
	# vpipe-dump prints the frames in a BATCH instead, so the test looks for its magic and type.
	assert_equal "$(comm -23 types printed)" BATCH
	LC_ALL=C grep -qa $'\xf7VP\x06' "$GOLDEN/2/specimens.pcap"

	sed -n '/^\.Ss ANSWER /,/^\.Ss / s/^\.It [0-9]* /answer=/p' "$ROOT/man/vpipe-wire.5" |
		sort >expected
	grep -hoE 'answer=[a-z-]+' "$GOLDEN"/*/specimens.txt | sort -u | diff expected -
}
