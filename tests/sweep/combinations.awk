# Prints the combinations of the failure sweep, one name per line:
#
#     TRANSPORT,SOURCE,MODE,SINK,PARTY,FAULT,STAGE
#
# -v selection=REGEX  every combination whose name matches; without it, the covering subset
# -v has_devices=1    include block devices
# -v pairs_only=1     a smaller subset, which covers only pairs of values

BEGIN {
	transports = "oneway twoway group relay"
	sources = "file fifo stdin exec command files tree" (has_devices ? " device" : "")
	modes = "bytes lines"
	sinks = "path directory stdout fifo exec command connect whole" \
		(has_devices ? " device" : "")

	#            party       faults             stages                 sources                   sinks
	add_failures("none",     "none",            "none",                ".",                      ".")
	add_failures("source",   "error shrink",    "before during after", "file|tree|device",       ".")
	add_failures("source",   "overwrite",       "before during after", "^file$|tree",            ".")
	add_failures("source",   "error TERM KILL", "before during after", "exec|command",           ".")
	add_failures("source",   "KILL",            "before during after", "fifo|stdin",             ".")
	add_failures("sink",     "error",           "before during after", ".",                      ".")
	add_failures("sink",     "quit TERM KILL",  "before during after", ".",                      "fifo|connect|exec|command|whole")
	add_failures("sink",     "error",           "commit",              ".",                      "path|directory|stdout|device")
	add_failures("sink",     "error TERM KILL", "commit",              ".",                      "exec|command|whole")
	add_failures("sender",   "TERM KILL",       "between",             "files",                  "directory")
	split("sender relay receiver", programs)
	for (i = 1; i in programs; i++) {
		add_failures(programs[i], "TERM KILL", "before during after", ".",                   ".")
		add_failures(programs[i], "TERM KILL", "commit",              ".",                   "path|directory|stdout|device|exec|command|whole")
	}

	# The subset has every possible pair of values, and each fault of each party with every
	# value of every other field.
	for (i = 1; i <= 7; i++)
		for (j = i + 1; j <= 7; j++)
			add_interaction(i, j, j)
	if (!pairs_only) {
		for (i = 1; i <= 4; i++)
			add_interaction(i, 5, 6)
		add_interaction(5, 6, 7)
		add_interaction(1, 5, 7) # and each party at each stage, on every transport
	}

	enumerate_combinations()
	if (selection == "")
		print_covering_subset()
	for (i = 0; i < name_count && selection != ""; i++)
		if (names[i] ~ selection)
			print names[i]
}

function add_failures(party, faults, stages, source_regex, sink_regex,    fault, stage, i, j) {
	split(faults, fault)
	split(stages, stage)
	for (i = 1; i in fault; i++) {
		for (j = 1; j in stage; j++) {
			failures[++failure_count] = party "," fault[i] "," stage[j]
			failure_sources[failure_count] = source_regex
			failure_sinks[failure_count] = sink_regex
		}
	}
}

function add_interaction(first, second, third) {
	first_field[++interaction_count] = first
	second_field[interaction_count] = second
	third_field[interaction_count] = third
}

# The sender on a one-way link has exited by the time that the sink commits.
function is_possible(transport, failure) {
	return (transport == "relay" || failure !~ /^relay/) &&
	       (transport != "oneway" || failure !~ /^sender.*commit/)
}

# A tree has no messages. It is extracted by `path` and `directory`, and `exec` reads its archive.
function is_applicable(source, mode, sink) {
	return source != "tree" || (mode == "bytes" && sink ~ /path|directory|exec/)
}

function enumerate_combinations(    transport, source, mode, sink, f, t, s, m, k) {
	split(transports, transport)
	split(sources, source)
	split(modes, mode)
	split(sinks, sink)
	for (f = 1; f <= failure_count; f++)
		for (s = 1; s in source; s++)
			for (k = 1; k in sink; k++)
				if (source[s] ~ failure_sources[f] && sink[k] ~ failure_sinks[f])
					for (t = 1; t in transport; t++)
						for (m = 1; m in mode && is_possible(transport[t], failures[f]); m++)
							if (is_applicable(source[s], mode[m], sink[k]))
								names[name_count++] = transport[t] "," source[s] "," mode[m] "," sink[k] "," failures[f]
}

# Returns how many interactions of `name` are not covered yet. With `should_mark`, covers them.
function count_uncovered(name, should_mark,    field, i, key, count) {
	split(name, field, ",")
	for (i = 1; i <= interaction_count; i++) {
		key = i field[first_field[i]] "," field[second_field[i]] "," field[third_field[i]]
		count += !(key in is_covered)
		if (should_mark)
			is_covered[key]
	}
	return count
}

# Greedy set cover. A count only decreases, so an earlier one is an upper bound that saves
# a recount.
function print_covering_subset(    threshold, upper_bound, step, i) {
	for (threshold = interaction_count; threshold > 0; threshold--) {
		for (step = 0; step < name_count; step++) {
			# A prime stride, so that neighbours differ in every field.
			i = step * 104729 % name_count
			if (i in upper_bound && upper_bound[i] < threshold)
				continue
			upper_bound[i] = count_uncovered(names[i], 0)
			if (upper_bound[i] == threshold && count_uncovered(names[i], 1))
				print names[i]
		}
	}
}
