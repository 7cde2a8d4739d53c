/* The main function of the four filters: connects sources or sinks to a transport. */
#pragma once

#include "cli/program.h"
#include "endpoint/sink_selector.h"
#include "endpoint/source_set.h"

struct filter_config {
	const struct source_set_config *sources;          /* nullptr in a receiver */
	const struct sink_selector_config *sinks;         /* in a sender, for replies; or nullptr */
	const struct source_set_config *reverse_sources;  /* listen: of a receiver, or nullptr */
	const struct sink_selector_config *reverse_sinks; /* connect: of a sender, or nullptr */
	struct forwarding forwarding;
	/* On failure, reports the error to the transfer table and returns nullptr. */
	struct transport *(*open_transport)(struct program *program,
					    const struct filter_config *filter,
					    struct transport_config config, struct task *owner);
	bool is_source_terminal;                 /* a source reads stdin, which is a terminal */
	const struct multicast_io_config *group; /* nullptr unless the transport is a group */
};

/* Runs the program until its session ends. The result is for program_main(). */
[[nodiscard]] struct error *filter_main(struct program *program,
					const struct filter_config *config);
