#!/usr/bin/env bats
# Rules that hold for every option of a type. The options come from --help, which prints the table.
# shellcheck disable=SC2088

load link

PROGRAMS=(vpipe-mux vpipe-demux mcast-send mcast-recv chan-relay vpipe-dump)

# list_options PROGRAM: prints "--NAME VALUE_TYPE" for each option that takes a value.
list_options() {
	"$1" --help | sed -nE 's/^  (-.,|   ) (--[a-z-]+)( |\[=)([A-Za-z]+).*/\2 \4/p'
}

# assert_usage_error TEXT PROGRAM ARGUMENT...
assert_usage_error() {
	local message exit_status=0
	message=$(timeout "$WAIT_TIMEOUT_SECONDS" "${@:2}" 2>&1 </dev/null) || exit_status=$?
	[[ $exit_status == 2 && $message == *"$1"* ]] || fail "${*:2}: exit $exit_status: $message"
}

@test "an unexpanded ~ is refused by every option that takes a path" {
	local option_count=0
	for program in "${PROGRAMS[@]}"; do
		while read -r option value_type; do
			[[ $value_type =~ ^(DIR|FILE|ADDR)$ ]] || continue
			assert_usage_error 'did not expand ~' "$program" "$option=~/x" --version
			((++option_count))
		done < <(list_options "$program")
	done
	((option_count >= 30))
	assert_files . data
}

@test "~ and ~USER are refused in options and operands, and other names with a ~ are paths" {
	for path in '~' '~root' '~root/x'; do
		assert_usage_error HOME vpipe-demux "--directory=$path"
		assert_usage_error HOME vpipe-demux "*=$path"
		assert_usage_error HOME vpipe-mux "x=$path"
	done
	assert_usage_error HOME vpipe-demux 'x=connect:~/socket'
	assert_usage_error HOME vpipe-mux --via false 'x=listen:~/socket'
	mv data '~lock.tmp'
	vpipe-mux '~lock.tmp' | vpipe-demux '--directory=./~'
	cmp './~lock.tmp' './~/~lock.tmp'
}

@test "every single-valued option is refused when it is given twice" {
	local option_count=0
	local -A sample_values=([SIZE]=1M [ADDR]=1 [wait]=wait \
		[UUID]=123e4567-e89b-42d3-a456-426614174000)
	for program in "${PROGRAMS[@]}"; do
		while read -r option value_type; do
			argument=$option=${sample_values[$value_type]-1}
			[[ $option != --datagram ]] || argument=--datagram=1K
			if [[ $option =~ ^--(lines|null|framed|best-effort|fd|connect|listen|via|group|bootstrap)$ ]]; then
				"$program" "$argument" "$argument" --version
			else
				assert_usage_error "$option is given more than once" \
					"$program" "$argument" "$argument" --version
				((++option_count))
			fi
		done < <(list_options "$program")
	done
	((option_count >= 90))
}

@test "a repetition is detected across spellings, and a flag may be repeated" {
	assert_usage_error '--directory is given more than once' vpipe-demux -d one --dir two
	assert_usage_error '--compress is given more than once' vpipe-mux -z9 -z data
	vpipe-mux -q -q data | vpipe-demux -f --force -d out
	cmp data out/data
}

@test "sizes, rates and times accept MB, MiB, min and d" {
	vpipe-mux --memory 10MB --queue 1MiB --timeout 2min data |
		vpipe-demux --window 500kB,10 --spool 1GB --block-timeout 1d,2min data=out
	cmp data out
	assert_usage_error '--min-rate is above --rate' \
		mcast-send --rate 1MB --min-rate 1MiB 239.1.1.1:7001
	assert_usage_error 100mbit mcast-send --rate 100Mb 239.1.1.1:7001
	assert_usage_error 1000h vpipe-mux --resume=42d --via false data
}

@test "a size of 4G, which is 0 in a 32-bit size_t, does not stall a transfer" {
	limits=(--portion 4G --queue 4G --window 4G --memory 4G)
	timeout "$WAIT_TIMEOUT_SECONDS" vpipe-mux "${limits[@]}" data \
		--via "vpipe-demux ${limits[*]} data=out"
	cmp data out
}
