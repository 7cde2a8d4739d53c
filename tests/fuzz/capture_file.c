/* Fuzzes a capture file, through gzip, the pcap and pcapng readers and a filter, to the output. */
#include <sys/mman.h>
#include <unistd.h>

#include "dump/capture.h"
#include "os/descriptor.h"
#include "support/dissector_fixture.h"
#include "support/fuzz.h"

static void read_capture(const char *path, const char *filter)
{
	struct log log = {};
	struct dissector_fixture fixture;
	struct error *error;

	dissector_fixture_init(&fixture, nullptr);

	struct capture *capture = capture_open(
		&(struct capture_config){ nullptr, path, { -1, -1 }, fixture.printer.out, &log },
		&error);

	if (capture && filter)
		error = capture_set_filter(capture, filter);
	if (error) {
		dissector_fixture_finish_output(&fixture);
	} else {
		error = capture_dissect_input(capture, &fixture.dissector);
		fclose(fixture.printer.out);
	}
	if (capture)
		capture_close(capture);
	free(error);
	assert(dissector_fixture_is_output_printable(&fixture));
	dissector_fixture_clear(&fixture);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	int fd = memfd_create("capture", MFD_CLOEXEC);
	int error = descriptor_write_bytes(fd, (const char *)data, size);
	char *path = text_format("/proc/self/fd/%d", fd);

	assert(error == 0);
	read_capture(path, nullptr);
	read_capture(path, "tcp or udp");
	free(path);
	close(fd);
	return 0;
}
