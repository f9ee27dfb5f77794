//! The replays as an SVG chart: hosts in use and vCPUs refused, as the requests come.

use super::{Moment, Outcome};

const COLOURS: [&str; 8] = ["#2166ac", "#e08a1e", "#1b9e77", "#9163b6", "#d6608f", "#57b4d9", "#8c8c3a", "#a6643c"];
const WIDTH: f64 = 680.0;
const HEIGHT: f64 = 170.0;
const LEFT: usize = 70;
/// From the top of one panel to that of the next.
const PITCH: usize = 240;
const LINE: usize = 18;

pub fn svg(outcomes: &[Outcome]) -> String {
    let key = outcomes.iter().zip(COLOURS.iter().cycle()).enumerate().map(|(number, (outcome, colour))| {
        let name = outcome
            .configuration
            .replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;")
            .replace(char::is_control, " ");
        let (y, refused) = (2 * PITCH + 20 + number * LINE, 100.0 * outcome.vcpus_refused);
        format!(
            "<path d='M{LEFT} {y}h24' stroke='{colour}' stroke-width='3'/>\
             <text x='{LEFT}' y='{y}' dx='32' dy='4'>{name}: {refused:.2}% of the vCPUs refused</text>\n"
        )
    });
    let height = 2 * PITCH + 24 + outcomes.len() * LINE;
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='790' height='{height}' viewBox='0 0 790 {height}' \
         font-family='sans-serif' font-size='12' fill='#1b2430'>\n<rect width='100%' height='100%' fill='white'/>\n{}{}{}</svg>\n",
        panel(outcomes, 0, "Hosts in use", |moment| moment.hosts_in_use as f64),
        panel(outcomes, 1, "vCPUs refused so far", |moment| moment.vcpus_refused as f64),
        key.collect::<String>(),
    )
}

/// Round figures from 0 to one that is at least `most`.
fn ticks(most: f64) -> Vec<f64> {
    let power = 10_f64.powf((most / 5.0).max(1.0).log10().floor());
    let step = [1.0, 2.0, 5.0].map(|it| it * power).into_iter().find(|step| 5.0 * step >= most).unwrap_or(10.0 * power);
    (0..=(most / step).ceil().max(1.0) as u32).map(|number| f64::from(number) * step).collect()
}

fn panel(outcomes: &[Outcome], number: usize, title: &str, figure: fn(&Moment) -> f64) -> String {
    let most = |of: fn(&Moment) -> f64| outcomes.iter().flat_map(|it| &it.moments).map(of).fold(1.0, f64::max);
    let (requests, levels) = (most(|moment| moment.requests as f64), ticks(most(figure)));
    let (x, y) = (|at: f64| WIDTH * at / requests, |at: f64| HEIGHT * (1.0 - at / levels[levels.len() - 1]));
    let mut parts = vec![
        format!(
            "<g transform='translate({LEFT} {})'><text y='-12' font-weight='bold'>{title}</text>",
            34 + number * PITCH
        ),
        format!("<text x='{WIDTH}' y='{HEIGHT}' dy='32' text-anchor='end'>requests</text>"),
    ];
    for &level in &levels {
        let y = y(level);
        parts.push(format!("<path d='M0 {y:.1}H{WIDTH}' stroke='#dde2ea'/><text x='-8' y='{y:.1}' dy='4' text-anchor='end'>{level}</text>"));
    }
    for count in ticks(requests).into_iter().filter(|count| *count <= requests) {
        parts.push(format!("<text x='{:.1}' y='{HEIGHT}' dy='16' text-anchor='middle'>{count}</text>", x(count)));
    }
    for (outcome, colour) in outcomes.iter().zip(COLOURS.iter().cycle()) {
        let points: String =
            outcome.moments.iter().map(|it| format!("{:.1},{:.1} ", x(it.requests as f64), y(figure(it)))).collect();
        parts
            .push(format!("<polyline points='{points}' fill='none' stroke='{colour}' stroke-width='2' opacity='.8'/>"));
    }
    parts.join("\n") + "</g>\n"
}
