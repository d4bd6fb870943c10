//! Draws the live view.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, Borders, HighlightSpacing, List, ListState, Paragraph, Wrap};

use super::Watch;
use super::overview::{Item, Row};
use crate::text;

pub(super) fn draw(frame: &mut Frame, watch: &Watch) {
    let overview = &watch.overview;
    let listed = u16::try_from(overview.rows.len()).unwrap_or(u16::MAX).min(frame.area().height * 2 / 5);
    let heights =
        [Constraint::Length(1), Constraint::Length(listed), Constraint::Fill(1), Constraint::Length(3)];
    let [title, list, detail, footer] = Layout::vertical(heights).areas(frame.area());

    let heading = format!(" previewexec watch  as {}  in {}", overview.caller, overview.workspace);
    frame.render_widget(Line::from(heading).reversed(), title);

    let rows = List::new(overview.rows.iter().map(row))
        .highlight_symbol("> ")
        .highlight_spacing(HighlightSpacing::Always)
        .highlight_style(Style::new().reversed())
        .scroll_padding(1);
    frame.render_stateful_widget(rows, list, &mut ListState::default().with_selected(watch.position()));

    // Wrapped, so that a long line hides nothing past the edge.
    let lines: Vec<_> = watch.detail.lines().map(diff_line).collect();
    let rows_needed: usize =
        lines.iter().map(|line| line.width().div_ceil(detail.width.max(1).into()).max(1)).sum();
    let rule = Block::new().borders(Borders::TOP);
    let body = Paragraph::new(lines).wrap(Wrap { trim: false }).scroll((watch.scroll, 0));
    frame.render_widget(body.block(rule.clone()), detail);
    let is_cut = rows_needed > usize::from(watch.scroll) + usize::from(detail.height.saturating_sub(1));
    let rule = if is_cut { rule.title(Line::from(" more below ").yellow().centered()) } else { rule };

    let keys = match watch.selected {
        Some(Item::Request(_)) => "a approve   d deny   ",
        Some(Item::Lease(_) | Item::Grant(_)) => "r revoke   ",
        _ => "",
    };
    let status = text::line(watch.status.lines().collect::<Vec<_>>().join("; "));
    let lines = vec![
        Line::from(status).yellow(),
        Line::from(format!("{keys}up/down select   space/b scroll   q quit")).bold(),
    ];
    frame.render_widget(Paragraph::new(lines).block(rule), footer);
}

fn row(Row { item, text }: &Row) -> Line<'static> {
    match item {
        Item::Heading => Line::from(text.clone()).bold().cyan(),
        _ => Line::from(format!("  {text}")),
    }
}

fn diff_line(line: &str) -> Line<'static> {
    let shown = Line::from(text::line(line.replace('\t', "    ")));
    match line.chars().next() {
        Some('+') => shown.green(),
        Some('-') => shown.red(),
        Some('@') => shown.cyan(),
        _ => shown,
    }
}
