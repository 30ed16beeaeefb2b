// How the agents are started.
#include <algorithm>
#include <array>

#include "base/system.hpp"
#include "base/text.hpp"
#include "base/words.hpp"
#include "cluster/scheduler.hpp"
#include "launch/plan/plan.hpp"
#include "launch/wire/network.hpp"

namespace ds::launch {
namespace {

// In the order of Launcher.
constexpr std::array<std::string_view, 11> kNames = {"ssh",     "libssh", "openssh", "openmpi", "mpich", "impi",
                                                     "mvapich", "slurm",  "jsrun",   "blaunch", "pbsdsh"};

Launcher launcher_named(const std::string& text) {
  const auto* found = std::ranges::find(kNames, lower(text) == "pdsh" ? "ssh" : lower(text));
  if (found == kNames.end())
    refuse("--launcher is '{}', but must be pdsh, {}", printable(text), join({kNames.begin(), kNames.end()}, ", "));
  return static_cast<Launcher>(found - kNames.begin());
}

Launcher schedulers_own(const Environment& environment) {
  const auto present = [&](const char* program) {
    return find_program({program}, environment.text("PATH")).has_value();
  };
  switch (detect_scheduler(environment)) {
    case Scheduler::slurm: return Launcher::slurm;
    case Scheduler::lsf:
      return present("jsrun") ? Launcher::jsrun : present("blaunch") ? Launcher::blaunch : Launcher::ssh;
    case Scheduler::pbs: return present("pbsdsh") ? Launcher::pbsdsh : Launcher::ssh;
    case Scheduler::none: break;
  }
  return Launcher::ssh;
}

std::vector<std::string> ssh_settings(const std::vector<std::string>& arguments) {
  std::vector<std::string> settings;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (!arguments[i].starts_with("-o") || (arguments[i] == "-o" && i + 1 == arguments.size())) {
      refuse("--launcher_args has '{}', but dslaunch does not run pdsh; over SSH it takes only -o KEY=VALUE",
             printable(arguments[i]));
    }
    settings.push_back(arguments[i] == "-o" ? arguments[++i] : arguments[i].substr(2));
  }
  return settings;
}

// Without a name lookup, which could take seconds for each host.
bool names_this_host(const std::string& name) {
  static const std::vector<std::string> own = [] {
    std::vector<std::string> names = own_addresses();
    const std::string full = lower(host_name());
    names.insert(names.end(), {"localhost", "127.0.0.1", full, full.substr(0, full.find('.'))});
    return names;
  }();
  return std::ranges::count(own, lower(name)) > 0;
}

void check_hosts_suit_launcher(const Plan& plan, const Flags& flags, bool in_allocation) {
  const Route& route = plan.route;
  if (route.uses_ssh()) return;
  for (const Host& host : plan.allocation.hosts) {
    if (host.port == 0 && host.user.empty()) continue;
    refuse("{} cannot use the user or port given for {}; put them in ssh_config, or use --launcher ssh", route.name(),
           host.name);
  }
  if (route.launcher >= Launcher::slurm && plan.allocation.origin == "this host") {
    refuse("--launcher {} needs hosts: run inside an allocation, or give -H HOSTFILE", route.name());
  }
  if (route.launcher == Launcher::pbsdsh && !in_allocation)
    refuse("--launcher pbsdsh takes its hosts from PBS_NODEFILE; drop -H");
  if (route.launcher == Launcher::jsrun && (flags.has("include") || flags.has("exclude"))) {
    refuse(
        "jsrun chooses the hosts itself, so --include and --exclude cannot be honoured; use --num_nodes and "
        "--num_gpus, or --launcher blaunch");
  }
}

}  // namespace

std::string_view Route::name() const { return kNames.at(static_cast<std::size_t>(launcher)); }

bool Route::agent_per_rank() const {
  const auto asks_for_mpi = [](const std::string& argument) {
    return argument.starts_with("--mpi") && argument != "--mpi=none";
  };
  if (launcher == Launcher::slurm) return std::ranges::any_of(arguments, asks_for_mpi);
  return launcher >= Launcher::openmpi && launcher <= Launcher::jsrun;
}

bool Plan::runs_here(const Host& host) const {
  if (route.no_ssh) return true;
  if (host.name == "localhost" && allocation.origin == "this host") return !route.force_multi;
  return !route.force_multi && host.user.empty() && host.port == 0 && names_this_host(host.name);
}

void plan_route(Plan& plan, const Flags& flags, const Environment& environment, bool in_allocation) {
  Route& route = plan.route;
  route.force_multi = flags.has("force_multi") && !plan.meeting;
  route.no_ssh = flags.has("no_ssh") && !plan.meeting;
  route.agent_prefix = words_for("--agent_prefix", flags.text("agent_prefix").value_or(""));
  const auto& hosts = plan.allocation.hosts;
  if (route.no_ssh && hosts.size() > 1)
    refuse("--no_ssh with one node cannot use {} hosts; check the node counts", hosts.size());
  if (const auto name = flags.text("launcher")) {
    route.launcher = launcher_named(*name);
    route.origin = "--launcher";
  } else if (in_allocation && !plan.meeting && !flags.has("ssh_port") &&
             !(hosts.size() == 1 && plan.runs_here(hosts[0]))) {
    route.launcher = schedulers_own(environment);
    route.origin = plan.allocation.origin;
  }
  if (plan.meeting && !route.uses_ssh()) {
    refuse(
        "--launcher {} cannot be honoured: by {}, this is one of several dslaunch processes that were started already",
        route.name(), plan.meeting->origin);
  }
  route.arguments = words_for("--launcher_args", flags.text("launcher_args").value_or(""));
  // Arguments meant for the scheduler's launcher do no harm in a job that turns out to need none.
  if (route.uses_ssh())
    route.arguments = in_allocation && hosts.size() == 1 && plan.runs_here(hosts[0]) ? std::vector<std::string>{}
                                                                                     : ssh_settings(route.arguments);
  check_hosts_suit_launcher(plan, flags, in_allocation);
}

}  // namespace ds::launch
