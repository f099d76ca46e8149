"""The explorer's page. It needs the `explore` extra."""

import base64
from collections.abc import Callable
from functools import partial
from typing import Any

import solara
from mesa.visualization import SolaraViz
from mesa.visualization.user_param import UserParam
from mesa.visualization.utils import force_update, update_counter
from reacton import ipyvuetify
from reacton.core import get_render_context
from solara.components.applayout import appbar_portal, apptitle_portal, sidebar_portal
from solara.server import kernel_context

from fvagents._support.checks import seed_from
from fvagents.scenarios.files import as_toml
from fvagents.viz.controls import AS_GIVEN, VIEWS, Choices, Control, Controls
from fvagents.viz.exploration import PATIENCE, Exploration, Tab
from fvagents.viz.server import has_event_loop

# Of Mesa's panel only the buttons are shown: its parameters would act only at a reset, its "Time" counts steps, and
# "Play lasts" does the work of its intervals.
_STYLE = """
.fv-page { position: fixed; inset: 0; background: white; font-size: 14px; display: grid;
  grid-template: "play head" auto "settings head" auto "settings plots" minmax(0, 1fr) / 280px minmax(0, 1fr); }
.fv-play { grid-area: play; background: #f5f5f5; padding: 12px 14px 6px; }
.fv-play .v-card:not(:has(.v-btn)), .fv-play .v-card__title, .fv-play .v-input { display: none; }
.fv-play .v-card, .fv-play .v-card__text, .fv-play .v-sheet { margin: 0 !important; padding: 0; background: none;
  box-shadow: none !important; }
.fv-settings { grid-area: settings; background: #f5f5f5; padding: 16px 14px 10px; overflow: hidden auto;
  display: grid; gap: 14px 28px; align-content: start; grid-template-columns: minmax(0, 1fr); }
.fv-settings > .v-sheet { display: contents !important; }
.fv-settings .v-input { margin: 0 !important; }
.fv-settings .v-messages, .fv-settings .v-text-field__details:not(:has(.error--text)) { display: none; }
.fv-settings .v-messages.error--text { display: block; }
.fv-settings .v-input__slot { margin-bottom: 0; }
.fv-settings .v-slider--horizontal { margin-right: 4px; }
.fv-settings .v-input__slider .v-label { min-width: 108px; font-size: 14px; }
.fv-settings .v-btn { text-transform: none; letter-spacing: normal; }
.fv-pair { display: flex; gap: 12px; align-items: start; padding-top: 6px; }
.fv-pair > * { flex: 1 1 0; min-width: 0; }
.fv-pair > :first-child { flex-grow: 1.6; }
.fv-pair > .v-btn { flex: none; }
.fv-keep { display: grid; gap: 4px; font-size: 12px; align-content: start; }
.fv-command { font-family: monospace; user-select: all; overflow-wrap: anywhere; }
.fv-head { grid-area: head; padding: 8px 16px 0; line-height: 1.35; max-height: 30vh; overflow: hidden auto;
  overflow-wrap: anywhere; }
.fv-name { font-size: 17px; font-weight: bold; margin-right: 10px; }
.fv-summary, .fv-status { display: block; }
.fv-summary { color: #555; font-size: 13px; }
.fv-status { font-weight: 500; }
.fv-plots { grid-area: plots; padding: 4px 8px; display: grid;
  grid-template: repeat(2, minmax(0, 1fr)) / repeat(2, minmax(0, 1fr)); }
.fv-plot { width: 100%; height: 100%; object-fit: contain; }
.fv-problem { grid-column: 1 / -1; align-self: start; }
@media (orientation: portrait) {
  .fv-page { grid-template: "head" auto "plots" minmax(min(62vw, 45vh), 1fr) "play" auto "settings" minmax(0, auto)
    / minmax(0, 1fr); }
  .fv-settings { grid-template-columns: repeat(auto-fit, minmax(260px, 1fr)); }
}
"""

#: What `Page` shows. It is set before the server starts, so all visits have one first seed.
served: Any = None


@solara.component
def Page() -> None:
    """The page that the server shows."""
    solara.Title(f"{served.name}: fvagents explorer")
    Explorer(served)


@solara.component
def Layout(children: list[Any]) -> None:
    """Takes the place of Solara's frame, whose side panel would lie over the plots on a narrow screen."""
    solara.Div(children=children)


@solara.component
def Explorer(controls: Controls) -> None:
    """Mesa's page for a model, with controls that start a new run as soon as they change.

    The controls' values are kept in the page's address, and so outlast a reload.
    """
    router = solara.use_router()
    choices, unknown = solara.use_memo(lambda: controls.from_query(router.search or ""), [router.search])
    tab = solara.use_memo(lambda: _new_tab(controls, choices), [])
    model = solara.use_reactive(solara.use_memo(lambda: Exploration(tab), []))
    ended, set_ended = solara.use_state(0)
    # Under Play the page follows a change a moment later, and a click that comes at once must not miss that change.
    latest = solara.use_ref(choices)
    toml = solara.use_memo(lambda: lambda: as_toml(controls.scenario(latest.current).entries()), [])
    mesa_panel = sidebar_portal.use_portal()
    appbar_portal.use_portal()
    apptitle_portal.use_portal()

    def follow() -> None:
        moved = {name for name in choices if choices[name] != tab.choices[name]}
        tab.choices = latest.current = choices
        if moved - VIEWS:
            old = model.value
            model.value = Exploration(tab)
            if not old.running:
                # Mesa's buttons stay off after a run's end, so they are then made anew.
                set_ended(lambda count: count + 1)
        elif moved:
            force_update()

    def choose(values: Choices) -> None:
        latest.current = latest.current | values
        router.push(f"{router.path}?{controls.as_query(latest.current)}")

    solara.use_effect(follow, [choices])
    solara.Style(_STYLE)
    with solara.Div(classes=["fv-page"]):
        solara.Div(children=mesa_panel, classes=["fv-play"]).key(f"after {ended} ends")
        with solara.Div(classes=["fv-settings"]):
            _Settings(controls, choices, choose)
            _Keep(model.value, toml)
        with solara.Div(classes=["fv-head"]):
            solara.Text(controls.name, classes=["fv-name"])
            moves = controls.moves(choices)
            solara.Text(f"with {moves}" if moves else controls.base.description, classes=["fv-description"])
            if unknown:
                solara.Warning(f"The page does not offer what its address asks of {', '.join(unknown):.200}.")
            solara.Text(model.value.summary, classes=["fv-summary"])
            _Status(model.value)
        _Plots(model.value)
    SolaraViz(model, components=[], model_params={"tab": tab}, play_interval=21)


class _FixedTab(Tab, UserParam):
    """Mesa's page takes no object as a model's parameter unless it is a `UserParam`."""


def _new_tab(controls: Controls, choices: Choices) -> Tab:
    kernel = kernel_context.get_current_context() if kernel_context.has_current_context() else None

    def state() -> Any:
        # Solara keeps a page's kernel for a day after its connection is lost.
        if kernel is None or kernel_context.PageStatus.CONNECTED in (states := [*kernel.page_status.values()]):
            return "open"
        return "away" if kernel_context.PageStatus.DISCONNECTED in states else "closed"

    is_being_drawn = get_render_context().thread_lock.locked
    # Mesa calls one method for both its buttons: Step from the page's event loop, and Play from a plain thread.
    return _FixedTab(controls, choices, state, lambda: not has_event_loop(), force_update, is_being_drawn, PATIENCE)


@solara.component
def _Settings(controls: Controls, choices: Choices, choose: Callable[[Choices], None]) -> None:
    def show(name: str) -> None:
        control = controls[name]
        value = choices[name]
        stops = control.options
        if isinstance(value, bool):
            solara.Checkbox(label=control.label, value=value, on_value=lambda x: choose({name: x}))
        elif not stops:
            _Typed(control, value, lambda x: choose({name: x}))
        elif isinstance(value, str):
            solara.Select(control.label, [*stops], value, lambda x: choose({name: x}), dense=True)
        elif (acts := controls.acts(name, choices)) or controls.agent_class is None:
            # An idle slider shows no value, or the urn's α could be taken for that of sweepstakes.
            idle = "α (urn only)" if name == "alpha" else control.label
            solara.SliderInt(
                controls.words(name, value) if acts else idle,
                stops.index(value),
                max=len(stops) - 1,
                on_value=lambda place: choose({name: stops[place]}),
                thumb_label=False,
                disabled=len(stops) == 1 or not acts,
            ).key(name)

    parameters = [name for name in controls if "." in name]
    menus = [name for name in ("trait", "policy", "selection") if name in controls and len(controls[name].options) > 1]
    for name in (*parameters, *menus, "factor" if choices["selection"] == AS_GIVEN else "strength", "n", "theta"):
        show(name)
    show("alpha")
    with solara.Div(classes=["fv-pair"]).key("seed"):
        show("seed")
        solara.Button("New seed", lambda: choose({"seed": seed_from(None)}), small=True)
    with solara.Div(classes=["fv-pair"]).key("until"):
        show("until")
        show("engine")
    with solara.Div(classes=["fv-pair"]).key("pace"):
        show("pace")
        undone = {name: value for name, value in controls.first.items() if name != "seed" and name not in VIEWS}
        solara.Button("Undo changes", partial(choose, undone), small=True)


@solara.component
def _Typed(control: Control, value: Any, choose: Callable[[Any], None]) -> None:
    """A field. Text that is no value of the control is marked, and leaves the run as it is."""
    mistake, set_mistake = solara.use_state(None)
    solara.use_effect(lambda: set_mistake(None), [value])

    def take(_widget: object, _event: str, text: str | None) -> None:
        try:
            typed = control.read(text or "")
        except ValueError:
            set_mistake(text or "")
        else:
            set_mistake(None)
            choose(typed)

    text = mistake if mistake is not None else "" if value is None else str(value).removesuffix(".0")
    errors = [] if mistake is None else [control.advice]
    # With no v_model, what is being typed stays in the browser, where drawing the page again cannot undo it.
    field = ipyvuetify.TextField(label=control.label, value=text, error_messages=errors, dense=True)
    ipyvuetify.use_event(field, "change", take)


@solara.component
def _Keep(model: Exploration, toml: Callable[[], str]) -> None:
    # The button and `toml` must outlast a change of the run, since leaving a field to click on it makes one.
    with solara.Div(classes=["fv-keep"]):
        if model.toml:
            with solara.FileDownload(toml, model.file_name, mime_type="application/toml"):
                solara.Button("Download this scenario", small=True, block=True, color="primary", outlined=True)
            solara.Text("To repeat the run from that file:")
            solara.Text(f"fvagents run {model.file_name}", classes=["fv-command"])


@solara.component
def _Status(model: Exploration) -> None:
    update_counter.get()
    solara.Text(model.status(), classes=["fv-status"])


@solara.component
def _Plots(model: Exploration) -> None:
    update_counter.get()
    with solara.Div(classes=["fv-plots"]):
        if model.problem:
            solara.Error(f"This cannot run: {model.problem}.", classes=["fv-problem"])
        for title, png in () if model.problem else model.pictures():
            source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
            solara.HTML("img", attributes={"src": source, "alt": title, "draggable": "false"}, classes=["fv-plot"])
