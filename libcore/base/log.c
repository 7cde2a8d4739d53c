#include "base/log.h"

#include <stdlib.h>

void log_write_message(struct log *log, enum log_level level, const char *format, ...)
{
	if (level > log->level || !log->write)
		return;

	char *message = TEXT_FORMAT_VARARGS(format);
	char *line = text_escape(message);

	log->write(log, line);
	free(line);
	free(message);
}
