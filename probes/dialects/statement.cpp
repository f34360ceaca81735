#include "probes/dialects/statement.h"

#include "probes/events/address.h"
#include "probes/events/status.h"
#include "probes/events/text.h"

namespace cmwatch::dialect {
namespace {

template <typename Field>
Statement with(Statement statement, Field Statement::*field, Field value) {
  statement.*field = std::move(value);
  return statement;
}

}  // namespace

Statement Statement::as(Role new_role) const { return with(*this, &Statement::role, new_role); }
Statement Statement::guessed() const { return with(*this, &Statement::is_guess, true); }
Statement Statement::to(std::string_view new_peer) const { return with(*this, &Statement::peer, new_peer); }
Statement Statement::on(std::string_view new_device) const { return with(*this, &Statement::device, new_device); }
Statement Statement::advising(std::string_view new_advice) const {
  return with(*this, &Statement::advice, std::string(new_advice));
}

Statement Statement::to_endpoint(std::string_view endpoint) const {
  return with(to(host_of(endpoint)), &Statement::port, until_any(port_of(endpoint), "%"));
}

Statement Statement::noting(std::string_view new_note, std::string_view end) const {
  return with(*this, &Statement::note, std::string(new_note).append(end));
}

Statement Statement::says(Sign new_sign, int new_status) const {
  return with(with(as(Role::first), &Statement::sign, new_sign), &Statement::status, new_status);
}

Statement Statement::failed(VerbsCall new_call, int error) const {
  const bool is_path = new_call == VerbsCall::modify_qp || new_call == VerbsCall::create_ah;
  return with(says(is_path ? Sign::transition_failed : Sign::resources_lacking, error), &Statement::call, new_call);
}

Statement Statement::attempt(Outcome new_outcome, int new_status) const {
  return with(says(Sign::attempt_failed, new_status), &Statement::outcome, new_outcome);
}

Statement Statement::completion(int new_status) const {
  if (new_status == 0) return as(Role::harmless);
  // Every request that was queued behind a failure is flushed.
  return says(Sign::completion_failed, new_status).as(new_status == completion::kFlushed ? Role::echo : Role::first);
}

Statement Statement::async_event(AsyncEvent type) const {
  if (type == AsyncEvent::port_active) return says(Sign::device_recovered, number(type));
  const bool matters = is_fatal(type) || type == AsyncEvent::port_err || type == AsyncEvent::device_fatal ||
                       type == AsyncEvent::cq_err || type == AsyncEvent::srq_err || type == AsyncEvent::wq_fatal;
  return matters ? says(Sign::async_event, number(type)) : as(Role::harmless);
}

Parsed Statement::cm_event(std::optional<CmEvent> event, int new_status) const {
  if (!event) return std::nullopt;
  if (event == CmEvent::device_removal) return says(Sign::device_removed);
  const auto ended = outcome_of(*event);
  if (!ended || ended == Outcome::established) return std::nullopt;
  if (ended == Outcome::rejected && new_status == 0)
    return attempt(*ended, 0).advising("the peer did answer, so check that its server listens there, and read its log");
  return attempt(*ended, new_status);
}

}  // namespace cmwatch::dialect
