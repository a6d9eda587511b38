//! The sync windows of a project that concern one Application.

use crate::api::sync::{Window, WindowKind};
use crate::compat::converted::{Choices, span};
use crate::compat::settings::Settings;
use crate::model::project::fits;
use crate::model::schedule::Schedule;

pub fn of(argo: &Settings, project: &mut Settings, choices: &Choices) -> Vec<Window> {
    let mut windows = Vec::new();
    for item in project.items("syncWindows") {
        let field = |name: &str| format!("{item}.{name}");
        let is_concerned = concerns(argo, project, &item);
        let admits_manual = project.flag(&field("manualSync")) == Some(true);
        let kind = project.parse(&field("kind"));
        let schedule = project.text(&field("schedule"));
        let duration = project.take(&field("duration"), |value| Some(span(value))).flatten();
        let time_zone = project.text(&field("timeZone"));
        project.discard(&field("description"));
        // This only concerns a sync that is under way when the window closes.
        project.flag(&field("syncOverrun"));
        match (kind, schedule, duration) {
            _ if !is_concerned => {}
            (Some(kind), Some(schedule), Some(duration)) => match Schedule::parse(schedule, time_zone) {
                Ok(_) => {
                    let schedule = schedule.into();
                    let time_zone = time_zone.map(String::from);
                    windows.push((Window { kind, schedule, duration, time_zone }, admits_manual));
                }
                Err(error) => project.block(&item, &error.message),
            },
            _ => project.block(&item, "needs the kind allow or deny, a schedule, and a duration such as 1h"),
        }
    }
    let automated = argo.peek("syncPolicy.automated");
    // Every sync of such an Application is manual. Outside the allow windows, all of them must admit one.
    if choices.is_run && (!automated.is_object() || automated["enabled"] == false) {
        let binds = windows.iter().any(|(window, admits)| window.kind == WindowKind::Allow && !admits);
        windows.retain(|(window, admits)| if window.kind == WindowKind::Allow { binds } else { !admits });
    }
    windows.into_iter().map(|(window, _)| window).collect()
}

fn concerns(argo: &Settings, project: &mut Settings, item: &str) -> bool {
    let [name, server, namespace] =
        ["name", "server", "namespace"].map(|it| argo.peek(&format!("destination.{it}")).as_str().unwrap_or_default());
    let cluster = [name, server].into_iter().filter(|it| !it.is_empty()).collect();
    let subjects =
        [("applications", vec![&*argo.found.id.name]), ("clusters", cluster), ("namespaces", vec![namespace])];
    let answers = subjects.iter().filter_map(|(list, names)| {
        let patterns: Vec<String> = project.parse(&format!("{item}.{list}"))?;
        Some(patterns.iter().any(|pattern| names.iter().any(|name| fits(pattern, name))))
    });
    let answers: Vec<_> = answers.collect();
    let needs_all = project.flag(&format!("{item}.andOperator")) == Some(true);
    answers.contains(&true) && !(needs_all && answers.contains(&false))
}
