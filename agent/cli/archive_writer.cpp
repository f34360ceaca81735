#include "agent/cli/archive_writer.h"

#include <archive_entry.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <ctime>

#include "probes/common/result.h"

namespace cmwatch {

ArchiveWriter::ArchiveWriter(std::string path, std::string top)
    : path_(std::move(path)), top_(std::move(top)), archive_(archive_write_new()) {
  check(archive_ && archive_write_add_filter_gzip(archive_.get()) == ARCHIVE_OK &&
        archive_write_set_format_gnutar(archive_.get()) == ARCHIVE_OK);
  file_.reset(::open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file_) throw UsageError(errno_error("cannot make " + path_).message);
  check(archive_write_open_fd(archive_.get(), file_.get()) == ARCHIVE_OK);
}

ArchiveWriter::~ArchiveWriter() {
  archive_.reset();  // it still writes to the file
  if (!finished_) ::unlink(path_.c_str());
}

void ArchiveWriter::check(bool done) const {
  if (done) return;
  throw std::runtime_error(
      errno_error("cannot write " + path_, archive_ ? archive_errno(archive_.get()) : ENOMEM).message);
}

void ArchiveWriter::begin_entry(const std::string& name, std::int64_t size, std::time_t modified) {
  const Handle<archive_entry, archive_entry_free> entry(archive_entry_new());
  check(entry != nullptr);
  archive_entry_set_pathname(entry.get(), (top_ + "/" + name).c_str());
  archive_entry_set_mode(entry.get(), AE_IFREG | 0644);
  archive_entry_set_size(entry.get(), size);
  archive_entry_set_mtime(entry.get(), modified, 0);
  check(archive_write_header(archive_.get(), entry.get()) >= ARCHIVE_WARN);
}

void ArchiveWriter::write(std::string_view bytes) {
  check(archive_write_data(archive_.get(), bytes.data(), bytes.size()) >= 0);
}

void ArchiveWriter::add_text(const std::string& name, std::string_view content) {
  begin_entry(name, std::ssize(content), std::time(nullptr));
  write(content);
}

void ArchiveWriter::add_file(const std::string& name, int file) {
  struct stat info {};
  if (::fstat(file, &info) != 0) throw std::runtime_error(errno_error("cannot read " + name).message);
  begin_entry(name, info.st_size, info.st_mtime);
  std::array<char, 65536> block{};
  for (ssize_t size = 0; (size = ::read(file, block.data(), block.size())) != 0;) {
    if (size < 0) throw std::runtime_error(errno_error("cannot read " + name).message);
    write({block.data(), static_cast<std::size_t>(size)});
  }
}

void ArchiveWriter::finish() {
  check(archive_write_close(archive_.get()) == ARCHIVE_OK);
  finished_ = true;
}

}  // namespace cmwatch
