//! The README's bar chart.

use std::fmt::Write;

use crate::Samples;
use crate::contenders::Contender;

const WORKLOADS: [&str; 5] = ["pair", "pair-2", "replace", "build", "json"];
const BARS: [(Contender, &str); 3] = [
    (Contender::Ours, "#1a7f37"),
    (Contender::Cap, "#8c959f"),
    (Contender::OneMutex, "#c8ccd1"),
];
const WIDTH: f64 = 760.0;
const BARS_LEFT: f64 = 220.0;
const ROW: f64 = 17.0;
/// The length of a bar as long as System's time. Bars beyond `LONGEST` of those are cut off.
const UNIT: f64 = 90.0;
const LONGEST: f64 = 4.0;

pub fn svg(results: &[Samples]) -> String {
    let mut body = String::new();
    let mut y = 44.0;
    for samples in results
        .iter()
        .filter(|samples| WORKLOADS.contains(&samples.workload.name))
    {
        writeln!(
            body,
            r#"<text x="12" y="{}">{}</text>"#,
            y + 12.0,
            samples.workload.title
        )
        .unwrap();
        for (contender, colour) in BARS {
            let Some(ratio) = samples.ratio(contender, Contender::System) else {
                continue;
            };
            let (length, cut) = (
                ratio.min(LONGEST) * UNIT,
                if ratio > LONGEST { "» " } else { "" },
            );
            writeln!(body, r#"<rect x="{BARS_LEFT}" y="{y}" width="{length:.0}" height="{}" fill="{colour}"/>"#, ROW - 3.0).unwrap();
            writeln!(
                body,
                r#"<text x="{:.0}" y="{}">{cut}{ratio:.2}× {}</text>"#,
                BARS_LEFT + length + 6.0,
                y + 12.0,
                contender.name()
            )
            .unwrap();
            y += ROW;
        }
        y += ROW / 2.0;
    }
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y}" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="100%" height="100%" fill="#fff"/>
<text x="12" y="24" font-weight="bold">Time as a multiple of the system allocator's (the dashed line); shorter is better</text>
{body}<path d="M{} 38V{y}" stroke="#1f2328" stroke-dasharray="3"/>
</svg>
"##,
        BARS_LEFT + UNIT
    )
}
