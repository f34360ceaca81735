// The kprobes' own definitions, run over memory that is written from the kernel's headers: no adapter was at hand.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cstring>
#include <regex>

#include "probes/kernel/device_names.h"
#include "probes/signals/kprobe_arguments.h"
#include "probes/signals/signal.h"

namespace cmwatch::signals {
namespace {

constexpr std::uint64_t kKernel = 0xffff'8880'0000'0000;

// Each argument of the function points to a page of its own.
class Call {
 public:
  static std::uint64_t page(std::size_t number) { return kKernel + number * kPage; }
  template <typename Value>
  void write(std::size_t number, std::size_t offset, const Value& value) {
    std::memcpy(&memory_.at(number * kPage + offset), &value, sizeof value);
  }
  void write_bytes(std::size_t number, std::size_t offset, std::initializer_list<std::uint8_t> bytes) {
    std::copy(bytes.begin(), bytes.end(), &memory_.at(number * kPage + offset));
  }

  Hit hit(const Signal& signal) const {
    std::string line;
    for (std::string_view rest = signal.arguments.back(); !rest.empty();) {
      auto word = take_until(rest, ' ');
      line.append(take_until(word, '=')).append("=");
      const std::string fetch(take_until(word, ':'));
      if (word == "string") {
        line.append(&memory_.at(address_of(fetch) - kKernel)).append(" ");
        continue;
      }
      const auto bits = word.empty() ? 64 : leading_number(word.substr(1)).value_or(64);
      line += fmt::format("{:#x} ", value_of(fetch) & (UINT64_MAX >> (64 - bits)));
    }
    Hit hit;
    signal.read(TextFields(line), hit);
    return hit;
  }

  std::array<std::uint64_t, 4> registers{page(1), page(2), 0, page(4)};

 private:
  static constexpr std::size_t kPage = 512;

  std::uint64_t address_of(const std::string& fetch) const {
    const auto open = fetch.find('(');
    return value_of(fetch.substr(open + 1, fetch.size() - open - 2)) + std::stoul(fetch);
  }
  std::uint64_t value_of(const std::string& fetch) const {
    for (int i = 1; i <= 4; ++i) {
      if (fetch == argument(i)) return registers.at(i - 1);
    }
    std::uint64_t value = 0;
    std::memcpy(&value, &memory_.at(address_of(fetch) - kKernel), sizeof value);
    return value;
  }

  std::array<char, 8 * kPage> memory_{};
};

struct Tree {
  const char* name;
  std::size_t real_qp, qp_num, ah_port, ah_flags, ah_type, dlid, timeout;
};
constexpr std::array kTrees{Tree{"Linux 5.10", 128, 176, 98, 99, 100, 104, 170},
                            Tree{"RHEL 8.10", 128, 176, 100, 104, 108, 112, 192},
                            Tree{"OFED 25.10", 160, 216, 100, 104, 108, 112, 192}};

Call move_to_rtr(const Tree& tree, bool roce) {
  Call call;
  call.write(1, 0, Call::page(5));
  call.write(1, tree.real_qp, Call::page(1));
  call.write(1, tree.real_qp + 8, Call::page(6));
  call.write(1, tree.qp_num, std::array<std::uint32_t, 4>{4711, 30, 30, 2});
  call.registers[2] = 0x129181;
  call.write(2, 0, std::array<std::uint32_t, 8>{2, 0, 5, 0, 0, 0, 0, 41});
  call.write_bytes(2, 82, {0xff, 0xff, 192, 0, 2, 47});
  call.write_bytes(2, 92, {3});
  call.write_bytes(2, tree.ah_port, {1});
  call.write_bytes(2, tree.ah_flags, {static_cast<std::uint8_t>(roce)});
  call.write(2, tree.ah_type, roce ? 2 : 1);
  if (!roce) call.write(2, tree.dlid, std::uint16_t{12});
  return call;
}

TEST(QpSignals, WithoutBtfEachTreeGivesTheQpAndItsPeer) {
  for (const Tree& tree : kTrees) {
    SCOPED_TRACE(tree.name);
    const Hit hit = move_to_rtr(tree, true).hit(qp_kprobes().back());
    EXPECT_EQ(*hit.event.as<QpMoved>(), (QpMoved{.qp = 4711, .remote = 41, .to = QpState::rtr}));
    EXPECT_EQ(std::tuple(hit.event.destination.text(), hit.device_address, hit.port, hit.setup.text()),
              std::tuple("192.0.2.47", Call::page(5), 1, "4096 3 -"));
    EXPECT_EQ(move_to_rtr(tree, false).hit(qp_kprobes().back()).event.destination, "lid-12");
    EXPECT_EQ(move_to_rtr(tree, true).hit(qp_kprobes().front()).event.as<QpDestroyed>()->qp, 4711U);
  }
}

TEST(QpSignals, WithoutBtfTheMoveToRtrShowsWhereTheRetriesAre) {
  for (const Tree& tree : kTrees) {
    Call call = move_to_rtr(tree, true);
    kernel::DeviceNames names;
    const auto setup = [&] {
      Hit hit = call.hit(qp_kprobes().back());
      hit.device_address = 0;
      names.complete(hit);
      return hit.event.as<QpMoved>()->setup.text();
    };
    EXPECT_EQ(setup(), "4096 3 -");
    std::array<std::uint8_t, 200> uninitialised{};
    uninitialised.fill(0x55);
    call.write(2, 0, uninitialised);
    call.write(2, 0, 3);
    call.write_bytes(2, tree.timeout, {20, 7});
    call.registers[2] = 0x12e01;
    EXPECT_EQ(setup(), "0 - - 20/7") << tree.name;
    call.registers[2] = 0x10001;
    EXPECT_EQ(setup(), "0 - -") << "UC has no retries";
  }
}

TEST(QpSetup, ReadsWhatEachReleaseStored) {
  for (const char* text : {"1024 - -", "4096 3 v2 devx", "4096 3 v2 0/7", "4096 3 v2 14/0 devx"})
    EXPECT_EQ(QpSetup::in(text).text(), text);
  EXPECT_FALSE(QpSetup::in("4096 3 v2 devx").ack_timeout);
  EXPECT_EQ(QpSetup::in("4096 3 v2 14/7 devx").retry_count, 7);
}

TEST(QpSignals, AStructureOfAnotherShapeGivesNoQp) {
  for (const Tree& tree : {Tree{"no real_qp", 300, 176, 100, 104, 108, 112, 192},
                           Tree{"a number too soon", 128, 144, 100, 104, 108, 112, 192}}) {
    const Hit hit = move_to_rtr(tree, true).hit(qp_kprobes().back());
    EXPECT_TRUE(hit.misread) << tree.name;
    EXPECT_FALSE(hit.event.as<QpMoved>()->to) << tree.name;
  }
}

// The byte offsets are those of init2rtr_qp_in in mlx5_ifc.h.
TEST(DevxSignals, ACommandGivesTheQpItsPeerAndItsFunction) {
  Call call;
  call.write(1, 0, Call::page(5));
  call.write(5, 0, Call::page(6));
  call.write(6, 0, "0000:3b:00.1");
  call.write_bytes(2, 0, {0x05, 0x03, 0x00, 0x07});
  call.write_bytes(2, 9, {0x01, 0x02, 0x03});
  call.write_bytes(2, 32, {3 << 5 | 30});
  call.write_bytes(2, 44, {0x1f, 0x00, 0x10, 0x20});
  call.write_bytes(2, 54, {0x00, 0x0c, 0x00, 5});
  call.write_bytes(2, 85, {1});
  const Signal& signal = devx_signals().front();
  EXPECT_EQ(call.hit(signal).event.destination, "lid-12");
  call.write_bytes(2, 74, {0xff, 0xff, 192, 0, 2, 47});
  const Hit hit = call.hit(signal);
  EXPECT_TRUE(hit.wanted);
  EXPECT_EQ(*hit.event.as<QpMoved>(), (QpMoved{.qp = 0x010203, .remote = 0x1020, .to = QpState::rtr}));
  EXPECT_EQ(std::tuple(hit.event.destination.text(), hit.bus_address, hit.port, hit.setup.text()),
            std::tuple("192.0.2.47", "0000:3b:00.1", 1, "1024 5 - devx"));

  call.write_bytes(2, 0, {0x05, 0x04});
  call.write_bytes(2, 56, {20 << 3});
  call.write_bytes(2, 136, {0x80, 4 << 5 | 6, 7 << 5});
  EXPECT_EQ(call.hit(signal).setup.text(), "0 - - 20/6 devx");

  call.write_bytes(2, 0, {0x05, 0x01});
  EXPECT_EQ(*call.hit(signal).event.as<QpDestroyed>(), (QpDestroyed{.qp = 0x010203, .devx = true}));
  call.write(1, 0, Call::page(4));  // a closing file's commands name the device through their context
  call.write(4, 0, Call::page(5));
  const Hit closing = call.hit(devx_signals()[2]);
  EXPECT_EQ(std::pair(closing.bus_address, closing.event.as<QpDestroyed>()->qp),
            std::pair(std::string("0000:3b:00.1"), 0x010203U));
  call.write(1, 0, Call::page(5));
  call.write_bytes(2, 0, {0x05, 0x0b});
  EXPECT_FALSE(call.hit(signal).wanted) << "a query";
  call.write_bytes(2, 0, {0x05, 0x03, 0, 0});
  EXPECT_FALSE(call.hit(signal).wanted) << "the kernel's own QP";
}

// The grammar of parse_probe_arg() in RHEL 8.10's kernel/trace/trace_probe.c.
TEST(Kprobes, UseOnlyWhatRhel8Takes) {
  const std::regex taken(R"(\w+=(\+(\d+|\{[\w.]+\})\()*(%\w+|\$retval)\)*(:([usx](8|16|32|64)|string))?)");
  for (const auto& signals : {kprobes(), qp_kprobes(), devx_signals(), std::span(&device_lookup(), 1)}) {
    for (const Signal& signal : signals) {
      for (std::string_view rest : signal.arguments) {
        while (!rest.empty()) {
          const std::string word(take_until(rest, ' '));
          EXPECT_TRUE(word.empty() || std::regex_match(word, taken)) << signal.name << ": " << word;
        }
      }
    }
  }
}

}  // namespace
}  // namespace cmwatch::signals
