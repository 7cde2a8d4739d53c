#include "cli/report.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/units.h"
#include "os/async_writer.h"
#include "os/descriptor.h"

constexpr int SECONDS_PRECISION = 9;

struct report {
	struct transfer_observer observer;
	struct transfer_table *transfers;
	struct async_writer *output;
	struct async_writer_config output_config;
};

static void report_failure(struct async_writer_config *config, enum async_writer_failure failure,
			   int error_number)
{
	struct transfer_table *transfers =
		CONTAINER_OF(config, struct report, output_config)->transfers;

	if (failure != ASYNC_REOPEN_FAILED)
		transfer_table_report_error(transfers, "cannot write the report %s: %s",
					    config->path, strerror(error_number));
	else
		log_error(transfers->log,
			  "%s: cannot reopen the report, so the old file stays in use: %s",
			  config->path, strerror(error_number));
}

static void write_outcome(struct transfer_observer *observer,
			  const struct transfer_outcome *outcome)
{
	struct report *report = CONTAINER_OF(observer, struct report, observer);
	const struct id *uuid = &outcome->info->uuid;
	uint64_t microseconds = outcome->duration_ns / MICROSECOND;
	json_t *line = memory_check_allocation(json_pack(
		"{s:o, s:s?, s:o, s:I, s:f, s:s, s:o, s:o}", "name",
		json_from_text(outcome->info->name), "uuid",
		id_is_nil(uuid) ? nullptr : id_format(uuid).text, "node",
		outcome->node_name[0] ? json_from_text(outcome->node_name) : json_null(), "bytes",
		(json_int_t)outcome->bytes, "seconds", (double)microseconds / 1e6, "result",
		outcome->error ? "failed" : "complete", "reason",
		outcome->error ? json_from_text(outcome->error) : json_null(), "status",
		outcome->status == STATUS_NONE ? json_null() : json_integer(outcome->status)));

	char *text = json_to_text(line, JSON_COMPACT | JSON_REAL_PRECISION(SECONDS_PRECISION));

	text_append(&text, "\n");
	async_writer_append(report->output, (const uint8_t *)text, strlen(text));
	free(text);
	json_decref(line);
	async_writer_submit(report->output);
}

static int open_for_append(const char *path)
{
	return open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY, DEFFILEMODE);
}

static int open_first_file(const char *path)
{
	int fd = descriptor_parse_path(path);

	return fd >= 0 ? descriptor_duplicate_output(fd) : open_for_append(path);
}

/* Truncates the file, unless it is inherited, or another process has locked it. */
static int claim_file(const char *path, int fd)
{
	if (descriptor_parse_path(path) >= 0 || !descriptor_try_lock(fd) || ftruncate(fd, 0) == 0)
		return 0;
	return errno == EINVAL ? 0 : errno; /* EINVAL: it is not a regular file */
}

static int open_next_file(const char *path)
{
	int fd = open_for_append(path);

	if (fd >= 0)
		(void)descriptor_try_lock(fd); /* appending is safe even without the lock */
	return fd;
}

struct report *report_open(struct event_loop *loop, const char *path,
			   struct transfer_table *transfers, struct error **error)
{
	int fd = open_first_file(path);

	if (fd < 0) {
		*error = error_create_from_errno(errno, "cannot write the report %s", path);
		return nullptr;
	}
	struct report *report = NEW(struct report);

	*report = (struct report){ .observer.record_outcome = write_outcome,
				   .transfers = transfers,
				   .output_config = { .path = path,
						      .open_file = open_next_file,
						      .claim_file = claim_file,
						      .handle_failure = report_failure } };
	report->output = async_writer_create(loop, &report->output_config, fd);
	transfers->observer = &report->observer;
	return report;
}

void report_start(struct report *report)
{
	if (report)
		async_writer_start(report->output);
}

void report_reopen(struct report *report)
{
	if (report)
		async_writer_reopen(report->output);
}

void report_close(struct report *report)
{
	if (!report)
		return;
	report->transfers->observer = nullptr;
	async_writer_close(report->output);
	free(report);
}
