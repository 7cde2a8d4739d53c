#include "support/dissector_fixture.h"

#include "base/memory.h"
#include "dump/plot.h"
#include "dump/summary.h"

static void dissect_packet(struct capture_builder *builder, const uint8_t *packet, size_t size)
{
	dissector_handle_packet(
		&CONTAINER_OF(builder, struct dissector_fixture, builder)->dissector, LAYER_RAW_IP,
		builder->now_ns, (struct captured_bytes){ packet, size, 0 });
}

void dissector_fixture_init(struct dissector_fixture *fixture, const struct key *key)
{
	*fixture = (struct dissector_fixture){ .builder.emit_packet = dissect_packet };
	fixture->printer.out =
		memory_check_allocation(open_memstream(&fixture->output, &fixture->output_size));
	dissector_init(&fixture->dissector,
		       &(struct dissector_config){
			       .printer = &fixture->printer, .key = key, .has_time_series = true });
}

void dissector_fixture_finish_output(struct dissector_fixture *fixture)
{
	FILE *out = fixture->printer.out;

	dissector_end_capture(&fixture->dissector, fixture->builder.now_ns);
	summary_print_text(&fixture->dissector, out);
	summary_print_json(&fixture->dissector, out);
	plot_write_svg(&fixture->dissector.analysis, out);
	fclose(out);
}

bool dissector_fixture_is_output_printable(const struct dissector_fixture *fixture)
{
	for (size_t i = 0; i < fixture->output_size; i++) {
		unsigned char byte = (unsigned char)fixture->output[i];

		if ((byte < ' ' && byte != '\n' && byte != '\t') || byte > '~')
			return false;
	}
	return true;
}

void dissector_fixture_clear(struct dissector_fixture *fixture)
{
	dissector_clear(&fixture->dissector);
	free(fixture->output);
}
