/*
 * The part of a file sink that extracts a directory pipe. libarchive pulls its input and blocks, so
 * each tree has a thread of its own, which reads the archive from a kernel pipe.
 */
#pragma once

#include "endpoint/kept_file.h"
#include "os/atomic_directory.h"

/* Starts on the pipe that owns the lock of `kept->sink`, whose task is woken for each event. */
[[nodiscard]] struct directory_writer *
directory_writer_create(struct kept_file *kept, const struct atomic_directory_config *config);

/*
 * Does the work of the sink's state. Returns true once the tree is committed or removed; it has
 * then freed `writer`, and stored the error, if any.
 */
[[nodiscard]] bool directory_writer_advance(struct directory_writer *writer, struct error **error);
