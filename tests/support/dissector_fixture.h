/* A dissector that reads the packets of a capture_builder, and writes all output to memory. */
#pragma once

#include "dump/dissector.h"
#include "support/capture_builder.h"

struct dissector_fixture {
	struct capture_builder builder;
	struct dissector dissector;
	struct printer printer;
	char *output; /* valid after dissector_fixture_finish_output() */
	size_t output_size;
};

/* `key` may be nullptr. The printer's settings may be changed afterwards. */
void dissector_fixture_init(struct dissector_fixture *fixture, const struct key *key);

/* Ends the capture, and appends both summaries and the plot to the printed lines. */
void dissector_fixture_finish_output(struct dissector_fixture *fixture);

/* Whether `output` is printable ASCII, apart from tabs and newlines. */
bool dissector_fixture_is_output_printable(const struct dissector_fixture *fixture);

void dissector_fixture_clear(struct dissector_fixture *fixture);
